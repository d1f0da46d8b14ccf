//! `vault copy`.

use std::path::PathBuf;

use indicatif::HumanBytes;
use serde_json::json;
use veilram_error::{Error, ErrorKind, Result, Skipped};
use veilram_fs::CopyPlan;
use veilram_system::files::lies_in;
use veilram_vault::{
    DEFAULT_CAPACITY, LayoutKind, LayoutName, NoScan, Scanned, Secret, Shape, ShapeRequest, Vault,
    Work,
};

use super::flags::{Location, ShapeFlags};
use super::session::{Credential, Session};
use crate::output::with_progress;
use crate::secret;

#[derive(clap::Args)]
pub struct Copy {
    /// The vault to copy, which stays as it is
    from: PathBuf,
    /// Where the copy goes: an empty folder or prefix, or a server that has no vault
    to: PathBuf,
    #[command(flatten)]
    shape: ShapeFlags,
    /// Read the copy's password from a file [default: the same password]
    #[arg(long, value_name = "FILE")]
    new_password_file: Option<PathBuf>,
    /// Copy what is whole in a damaged vault, name the rest, and exit with 8 if there is any
    #[arg(long)]
    salvage: bool,
}

impl Copy {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let from = Location { vault: self.from.clone() };
        let to = Location { vault: self.to.clone() };
        if let (Some(source), Some(target)) = (from.parse()?.folder(), to.parse()?.folder())
            && lies_in(target, source)
        {
            return Err(Error::invalid("the copy cannot lie in the folder of the vault itself"));
        }
        let target = session.for_another_vault();
        session.require(&from)?;
        let credential = session.credential()?;
        let new_password = &match (&credential, self.new_password_file.as_deref()) {
            (Credential::Password(password), None) => password.clone(),
            (_, file) => secret::read_new(file)?,
        };
        let source = session.unlock(&from, credential.secret())?;
        let mut request = self.shape.request();
        inherit(&mut request, source.vault().shape()?);
        request.resolve(0, session.common.ram)?;
        let begun = begun_copy(&target, &to, source.vault(), new_password)?;

        let (scanned, salvaged);
        let mut plan;
        if self.salvage {
            salvaged = with_progress("reading", |bar| source.vault().salvage_through_cache(bar))?;
            plan = CopyPlan::of_salvage(&salvaged, request.block_size())?;
            if salvaged.has_gaps() {
                let cause =
                    "the latest changes, also to blocks that programs wrote, may be lost".into();
                plan.skipped.push(Skipped { path: from.parse()?.to_string().into(), cause });
            }
        } else {
            scanned = scan(source.vault())?;
            plan = CopyPlan::new(&scanned, request.block_size())?;
        }
        source.vault().rest()?;
        let shape = request.resolve(plan.blocks(), session.common.ram)?;
        if plan.blocks() > shape.capacity && !shape.layout.grows() {
            let needed = HumanBytes(plan.blocks() * shape.block_size);
            let message = format!("the copy needs a capacity of {needed} or more");
            return Err(Error::new(ErrorKind::Full, message));
        }
        let copy = match begun {
            Some(copy) => check_shape(copy, shape)?,
            None => target.create_copy(&to, shape, new_password, source.vault())?,
        };
        copy.check_disk_room(Work { bulk_blocks: plan.padded_blocks(), ..Work::default() })?;
        with_progress("copying", |bar| plan.write(&copy, bar))?;
        let info = copy.info()?;
        copy.rest()?;
        let json = json!({
            "blocks": info.used_blocks,
            "stored": info.stored_bytes,
            "layout": info.layout.name().as_str(),
            "bytes": session.connect.meter.traffic().bytes(),
            "head": info.head.to_string(),
        });
        let text = format!(
            "copied the vault to {}, where it takes {}; it has a new master key, so write a new \
             recovery file",
            to.parse()?,
            HumanBytes(info.stored_bytes)
        );
        session.output.done_with_exceptions(json, text, &plan.skipped, "not fully saved")
    }
}

/// A fixed capacity hides how full a vault is, so its copy keeps it. The exception is the size that the
/// levels get when nobody asks for one.
fn inherit(request: &mut ShapeRequest, source: Shape) {
    request.block_size.get_or_insert(source.block_size);
    let capacity = source.capacity * source.block_size;
    let is_default = source.layout == LayoutKind::Levels && capacity == DEFAULT_CAPACITY;
    if !source.layout.grows() && !is_default {
        request.capacity.get_or_insert(capacity);
    }
    if let LayoutKind::Partitions { cache, .. } = source.layout
        && request.layout != Some(LayoutName::Levels)
    {
        request.cache.get_or_insert(cache);
    }
}

fn scan(vault: &Vault) -> Result<Scanned> {
    with_progress("reading", |bar| vault.scan(bar))?.map_err(|cause| match cause {
        NoScan::NoRoom { bytes: 0 } => Error::other(
            "a copy passes through `cache` in the state folder, which cannot be written",
        ),
        NoScan::NoRoom { bytes } => Error::new(
            ErrorKind::Full,
            format!(
                "a copy passes through the state folder, whose disk needs {} free",
                HumanBytes(bytes)
            ),
        ),
        NoScan::NoMemory { bytes } => Error::invalid(format!(
            "a copy of this vault takes about {} of memory, which this machine does not have free",
            HumanBytes(bytes)
        )),
        NoScan::Busy => Error::new(
            ErrorKind::Unreachable,
            "other machines change the vault faster than it can be read; stop them, and try again",
        ),
    })
}

/// Returns the empty vault that an earlier try has left at `to`. Any other vault there is an error.
fn begun_copy(
    target: &Session,
    to: &Location,
    source: &Vault,
    password: &[u8],
) -> Result<Option<Vault>> {
    if target.find(to)?.is_none() {
        return target.check_vacant(to).map(|()| None);
    }
    match target.unlock_blocks(to, Secret::Password(password)) {
        Ok(copy) if copy.is_copy_of(source) && copy.info()?.used_blocks == 0 => Ok(Some(copy)),
        Err(error) if error.kind() != ErrorKind::Unauthorized => Err(error),
        _ => {
            Err(Error::new(ErrorKind::AlreadyExists, format!("{} is a vault already", to.parse()?)))
        }
    }
}

fn check_shape(copy: Vault, shape: Shape) -> Result<Vault> {
    let info = copy.info()?;
    if (info.layout, info.block_size, info.capacity_blocks)
        != (shape.layout, shape.block_size, shape.capacity)
    {
        let message = "an earlier copy with other options has left an empty vault there; delete it";
        return Err(Error::new(ErrorKind::AlreadyExists, message));
    }
    Ok(copy)
}
