//! Stand-ins for AMD's keys, and for the kernel's files through which a VM asks for a report.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair};
use rcgen::{
    CertificateParams, CertificateRevocationListParams, CustomExtension, DnType, Issuer,
    KeyIdMethod, KeyPair, PKCS_ECDSA_P384_SHA384, PublicKeyData, RevokedCertParams, date_time_ymd,
};

use crate::common::Machine;

pub const MEASUREMENT: [u8; 48] = [7; 48];
/// The offsets of a report's fields, from AMD's specification of the firmware's interface.
pub const POLICY_FLAGS: usize = 0x0A;
pub const VMPL: usize = 0x30;
pub const REPORT_DATA: usize = 0x50;
pub const MEASURED: usize = 0x90;
pub const LAUNCH_SNP_LEVEL: usize = 0x1F6;
const CHIP_ID: usize = 0x1A0;
const SIGNATURE: usize = 0x2A0;

/// Changes a report before it is signed.
pub type Fault = Box<dyn Fn(&mut [u8]) + Send>;

pub struct Authority {
    pub fault: Arc<Mutex<Fault>>,
}

fn named(name: &str, serial: u64) -> (CertificateParams, KeyPair) {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.serial_number = Some(serial.into());
    (parameters, KeyPair::generate_for(&PKCS_ECDSA_P384_SHA384).unwrap())
}

/// Writes the collateral, and returns the processor's key. The firmware's `snp` version is 8.
fn make_keys(machine: &Machine) -> EcdsaKeyPair {
    let (root, root_key) = named("root", 1);
    let (signer, signer_key) = named("signer", 2);
    let (mut processor, processor_key) = named("processor", 0);
    let level =
        CustomExtension::from_oid_content(&[1, 3, 6, 1, 4, 1, 3704, 1, 3, 3], vec![2, 1, 8]);
    processor.custom_extensions.push(level);
    let (by_root, by_signer) =
        (Issuer::from_params(&root, &root_key), Issuer::from_params(&signer, &signer_key));
    let chain = signer.signed_by(&signer_key, &by_root).unwrap().pem()
        + &root.self_signed(&root_key).unwrap().pem();
    machine.write("chain.pem", chain);
    machine.write("processor.der", processor.signed_by(&processor_key, &by_signer).unwrap().der());
    machine.write("authority/root.der", root_key.subject_public_key_info());
    for (name, serial, end) in
        [("clean.crl", 9, 2100), ("revoked.crl", 2, 2100), ("old.crl", 9, 2021)]
    {
        let start = date_time_ymd(2020, 1, 1);
        let revoked = RevokedCertParams {
            serial_number: serial.into(),
            revocation_time: start,
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: start,
            next_update: date_time_ymd(end, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![revoked],
            key_identifier_method: KeyIdMethod::Sha256,
        };
        machine.write(name, list.signed_by(&by_root).unwrap().der());
    }
    EcdsaKeyPair::from_pkcs8(&ECDSA_P384_SHA384_FIXED_SIGNING, &processor_key.serialize_der())
        .unwrap()
}

fn report(data: &[u8], key: &EcdsaKeyPair, fault: &Fault) -> Vec<u8> {
    let mut report = vec![0; 1184];
    (report[0], report[POLICY_FLAGS], report[0x34]) = (2, 3, 1);
    report[REPORT_DATA..][..64].copy_from_slice(data);
    report[MEASURED..][..48].copy_from_slice(&MEASUREMENT);
    report[CHIP_ID..][..64].fill(1);
    fault(&mut report);
    let signature = key.sign(&SystemRandom::new(), &report[..SIGNATURE]).unwrap();
    for (field, number) in report[SIGNATURE..].chunks_mut(72).zip(signature.as_ref().chunks(48)) {
        field[..48].copy_from_slice(number);
        field[..48].reverse();
    }
    report
}

impl Authority {
    /// From now on the machine's commands take it for a confidential VM. Two pipes stand for the kernel's files.
    pub fn start(machine: &mut Machine) -> Self {
        let key = make_keys(machine);
        machine.write("authority/report/veilram/generation", "0\n");
        machine.shell("cd authority/report/veilram; mkfifo inblob outblob");
        machine.1.push((
            "VEILRAM_TEST_AUTHORITY".into(),
            machine.path("authority").display().to_string(),
        ));
        let policy = format!(
            "collateral = ['processor.der', 'chain.pem']\n[[snp]]\nmeasurement = '{}'\n",
            hex::encode(MEASUREMENT)
        );
        machine.write("policy.toml", policy);

        let fault: Arc<Mutex<Fault>> = Arc::new(Mutex::new(Box::new(|_| {})));
        let (entry, shared): (PathBuf, _) =
            (machine.path("authority/report/veilram"), fault.clone());
        thread::spawn(move || {
            for generation in 1.. {
                let Ok(data) = fs::read(entry.join("inblob")) else { return };
                fs::write(entry.join("generation"), format!("{generation}\n")).unwrap();
                let report = report(&data, &key, &shared.lock().unwrap());
                fs::write(entry.join("last"), &report).unwrap();
                fs::write(entry.join("outblob"), report).unwrap();
            }
        });
        Self { fault }
    }

    pub fn set_fault(&self, fault: impl Fn(&mut [u8]) + Send + 'static) {
        *self.fault.lock().unwrap() = Box::new(fault);
    }
}
