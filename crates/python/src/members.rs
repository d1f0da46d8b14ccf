//! A vault's members.

use std::borrow::Cow;
use std::path::PathBuf;

use pyo3::prelude::*;
use veilram::RekeyOptions;
use zeroize::Zeroizing;

use crate::vault::{Vault, without_line_end};

#[pyfunction]
pub fn allow(py: Python, vault: &Vault, public_key: String, name: String) -> PyResult<()> {
    vault.0.call(py, move |vault, _| vault.allow(&public_key, &name))
}

#[pyfunction]
pub fn members(py: Python, vault: &Vault) -> PyResult<Vec<(String, String, String)>> {
    let members = vault.0.call(py, |vault, _| vault.members())?;
    Ok(members.into_iter().map(|it| (it.name, it.public_key, it.allowed_by)).collect())
}

#[pyfunction]
pub fn rekey(
    py: Python,
    vault: &Vault,
    revoke: Option<String>,
    keep_allowed: bool,
    new_password: Option<Cow<[u8]>>,
    recovery_file: Option<PathBuf>,
) -> PyResult<()> {
    let new_password = new_password.map(|password| Zeroizing::new(password.into_owned()));
    vault.0.call(py, move |vault, _| {
        let mut options = RekeyOptions::default();
        options.revoke = revoke.as_deref();
        options.keep_allowed = keep_allowed;
        options.new_password = new_password.as_ref().map(|password| without_line_end(password));
        options.recovery_file = recovery_file;
        vault.rekey(&options)
    })
}
