//! Vaults as released versions stored them. Never regenerate these: add a new one instead.

use std::fs;
use std::path::Path;

use super::Rig;

pub fn restore(rig: &Rig, sample: &str) {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples").join(sample);
    let (mut objects, mut stack) = (Vec::new(), vec![top.clone()]);
    while let Some(path) = stack.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => stack.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => {
                let name = path.strip_prefix(&top).unwrap().to_str().unwrap().to_owned();
                objects.push((name, fs::read(&path).unwrap()));
            }
        }
    }
    rig.store.restore(objects.into_iter().collect());
}
