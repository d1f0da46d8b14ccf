//! Checking a report of AMD SEV-SNP. The root (ARK) signs a signing key (ASK), that signs a processor's key
//! for one patch level (VCEK), and that signs the report.

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::signature::{ECDSA_P384_SHA384_FIXED, UnparsedPublicKey};
use sev::firmware::guest::AttestationReport;
use sev::firmware::host::TcbVersion;
use sev::parser::ByteParser;
use veilram_error::Result;
use x509_parser::der_parser::der::parse_der_integer;
use x509_parser::pem::Pem;
use x509_parser::prelude::{CertificateRevocationList, FromDer, X509Certificate};

use crate::policy::{PatchLevel, SnpImage};
use crate::stand_in;
use crate::verdict::{Verified, refused, require};

pub(crate) const REPORT_BYTES: usize = 1184;
/// The signature follows so many bytes, as two little-endian numbers in fields of 72 bytes.
const SIGNED_BYTES: usize = 0x2A0;
const FIELD_BYTES: usize = 72;
const SCALAR_BYTES: usize = 48;
/// The SHA-256 hashes of the public keys of AMD's roots, for Milan, Genoa and Turin.
const ROOTS: [&str; 3] = [
    "9f056bee44377e29308cb5ffa895bdfb62d18881fa6bed8d6f075b0204089cb9",
    "429a69c9422aa258ee4d8db5fcda9c6470ef15f8cd5a9cebd6cbc7d90b863831",
    "4f125410563a2ab9a50356f9243f6fe0b6f73de98603f53f90339c70e9d7ad08",
];
/// The extensions that give a processor key's patch level are numbered below this.
const PATCH_LEVEL_OID: &str = "1.3.6.1.4.1.3704.1.3";

pub(crate) fn verify(
    bytes: &[u8],
    collateral: &[Vec<u8>],
    now: i64,
    images: &[SnpImage],
) -> Result<Verified> {
    let report = AttestationReport::from_bytes(bytes)
        .map_err(|cause| refused(format!("it is no SEV-SNP report: {cause}")))?;
    require(!report.policy.debug_allowed(), "debugging is on, so the host can read the VM")?;
    require(!report.policy.migrate_ma_allowed(), "a migration agent may export the VM's memory")?;
    require(report.vmpl == 0, "it does not come from privilege level 0")?;
    let images: Vec<_> =
        images.iter().filter(|it| it.measurement.0 == report.measurement).collect();
    let measurement = hex::encode(report.measurement);
    require(!images.is_empty(), format!("its measurement {measurement} is not in the policy"))?;

    let documents = der_documents(collateral);
    let certificates: Vec<_> =
        documents.iter().filter_map(|der| Some(X509Certificate::from_der(der).ok()?.1)).collect();
    let [processor, signer, root] = chain_of(bytes, &certificates)?;
    for certificate in [processor, signer, root] {
        let validity = certificate.validity();
        require(
            (validity.not_before.timestamp()..=validity.not_after.timestamp()).contains(&now),
            format!("the collateral has expired or is not valid yet: {}", certificate.subject()),
        )?;
    }

    let mut unchecked = Vec::new();
    if !check_revocation(&documents, signer, root, now)? {
        unchecked.push("AMD's revocation list");
    }
    // Old firmware may have lost its key, and could then claim any level. So the key's own level counts.
    // So does the level at the launch, when the firmware measured the VM.
    let TcbVersion { fmc, bootloader, tee, snp, microcode } = report.launch_tcb;
    let [fmc, bootloader, microcode] = [fmc, bootloader, microcode].map(Option::unwrap_or_default);
    let levels = [patch_level(processor), PatchLevel { fmc, bootloader, tee, snp, microcode }];
    let is_recent = |image: &&SnpImage| {
        image.min_tcb.is_none_or(|least| levels.iter().all(|level| level.reaches(least)))
    };
    let image = (images.into_iter().find(is_recent)).ok_or_else(|| {
        refused(format!("the policy's min_tcb is not reached by both of {levels:?}"))
    })?;
    unchecked.extend(image.min_tcb.is_none().then_some("the least patch level"));
    let AttestationReport { measurement, report_data, .. } = report;
    Ok(Verified { platform: "snp", measurement, report_data, unchecked })
}

/// Returns all that the files hold, each of which is in DER or in PEM.
fn der_documents(collateral: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let in_pem =
        collateral.iter().flat_map(|file| Pem::iter_from_buffer(file).map_while(Result::ok));
    in_pem.map(|pem| pem.contents).chain(collateral.iter().cloned()).collect()
}

fn is_root(certificate: &X509Certificate<'_>) -> bool {
    let key = certificate.public_key().raw;
    let is_stand_in = |folder: std::path::PathBuf| {
        std::fs::read(folder.join("root.der")).is_ok_and(|root| root == key)
    };
    let is_known = ROOTS.contains(&hex::encode(digest(&SHA256, key)).as_str())
        || stand_in::folder().is_some_and(is_stand_in);
    // Under another name, AMD's key would not be matched with its revocation list.
    is_known && certificate.verify_signature(None).is_ok()
}

/// Returns the key that has signed the report, the key that has signed that one, and the root.
fn chain_of<'a, 'der>(
    report: &[u8],
    certificates: &'a [X509Certificate<'der>],
) -> Result<[&'a X509Certificate<'der>; 3]> {
    require(
        certificates.iter().any(is_root),
        "no collateral holds a root of AMD's; give the processor's key and AMD's chain with --collateral",
    )?;
    let number = |at: usize| report[SIGNED_BYTES + at * FIELD_BYTES..][..SCALAR_BYTES].iter().rev();
    let signature: Vec<_> = number(0).chain(number(1)).copied().collect();
    let has_signed = |certificate: &&X509Certificate<'_>| {
        let key = &certificate.public_key().subject_public_key.data;
        let key = UnparsedPublicKey::new(&ECDSA_P384_SHA384_FIXED, key);
        key.verify(&report[..SIGNED_BYTES], &signature).is_ok()
    };
    let processor = certificates.iter().find(has_signed).ok_or_else(|| {
        refused(
            "its signature fails: it was altered, or the collateral has another processor's key",
        )
    })?;
    let issuer_of = |certificate: &X509Certificate<'_>, is_top: bool| {
        let mut candidates = certificates.iter().filter(|issuer| is_root(issuer) == is_top);
        (candidates.find(|issuer| certificate.verify_signature(Some(issuer.public_key())).is_ok()))
            .ok_or_else(|| refused("AMD's chain has not signed the processor's key"))
    };
    let signer = issuer_of(processor, false)?;
    Ok([processor, signer, issuer_of(signer, true)?])
}

/// Returns whether there was a list to check.
fn check_revocation(
    documents: &[Vec<u8>],
    signer: &X509Certificate<'_>,
    root: &X509Certificate<'_>,
    now: i64,
) -> Result<bool> {
    let lists = documents.iter().filter_map(|der| CertificateRevocationList::from_der(der).ok());
    let mut is_checked = false;
    for (_, list) in lists.filter(|(_, list)| list.issuer() == root.subject()) {
        require(
            list.verify_signature(root.public_key()).is_ok(),
            "AMD's root has not signed the revocation list",
        )?;
        require(
            list.next_update().is_some_and(|end| now <= end.timestamp()),
            "the revocation list in the collateral has expired",
        )?;
        require(
            list.iter_revoked_certificates().all(|entry| *entry.serial() != signer.serial),
            "AMD has revoked the key that signed the processor's",
        )?;
        is_checked = true;
    }
    Ok(is_checked)
}

/// A part that the certificate lacks counts as zero.
fn patch_level(processor: &X509Certificate<'_>) -> PatchLevel {
    let part = |number: u8| {
        let name = format!("{PATCH_LEVEL_OID}.{number}");
        let extension = processor.extensions().iter().find(|it| it.oid.to_id_string() == name)?;
        parse_der_integer(extension.value).ok()?.1.as_u32().ok()?.try_into().ok()
    };
    let [bootloader, tee, snp, microcode, fmc] = [1, 2, 3, 8, 9].map(|at| part(at).unwrap_or(0));
    PatchLevel { fmc, bootloader, tee, snp, microcode }
}
