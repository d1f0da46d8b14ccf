//! Copying a vault that mounts have worked on to other block sizes.

use veilram_fs::CopyPlan;
use veilram_vault::{LayoutKind, Op};

use super::*;

/// Each file's path, content, inode number, links and mode, as a mount shows them.
fn seen(rig: &mut Rig) -> Vec<(String, Vec<u8>, InodeNumber, u32, u32)> {
    let (fs, mounted) = (rig.command(), rig.mount());
    let listed = fs.list(&path("/"), true, false).unwrap().into_iter();
    let files = listed.filter(|entry| entry.attributes.kind == Kind::File).map(|entry| {
        let name = entry.path.to_str().unwrap().to_owned();
        let id = open(&mounted, &name);
        let stat = mounted.stat(id).unwrap();
        let parts = (0..stat.size.div_ceil(1 << 17)).map(|it| mounted.read(id, it << 17, 1 << 17));
        let content: Vec<u8> = parts.flat_map(Result::unwrap).collect();
        mounted.release(id).unwrap();
        assert!(read(&fs, &name) == content, "{name}");
        (name, content, id, stat.links, stat.mode)
    });
    files.collect()
}

fn copy(source: &mut Rig, block_size: u64) -> veilram_error::Result<Rig> {
    let cache = tempfile::tempdir().unwrap();
    let mut settings = source.settings();
    settings.cache_folder = Some(cache.path().into());
    let server = Arc::new(source.hub.connect(SessionId(1)));
    let vault = Vault::open(server, Secret::Password(b"p"), settings)?;
    let scanned = vault.scan(&mut |_, _| {})?.unwrap();
    let plan = CopyPlan::new(&scanned, block_size)?;
    let mut rig = Rig::on(Arc::default(), block_size);
    let layout = LayoutKind::Partitions { cache: 0, grows: true };
    let shape = Shape { block_size, capacity: 80, layout };
    let server = Arc::new(rig.hub.connect(SessionId(0)));
    plan.write(&vault.create_copy(server, b"p", shape, rig.settings())?, &mut |_, _| {})?;
    Ok(rig)
}

fn worked_on() -> Rig {
    let mut rig = Rig::new(Blocks::Vault, 1, 8192);
    let fs = rig.command();
    for number in 0..40 {
        write(&fs, &format!("put/{}{number}", "n".repeat(100)), &rig.bytes());
    }
    for size in [1000, 3000, 4032, 4033] {
        write(&fs, &format!("put/{size}"), &vec![7; size]);
    }
    let mounted = rig.mount();
    for number in 0..25 {
        let id = create(&mounted, &format!("{}{number}", "m".repeat(100)));
        for _ in 0..number % 4 {
            mounted.write(id, At(rig.size() as u64), &rig.bytes()).unwrap();
        }
        let size = (number % 3 == 0).then(|| rig.size() as u64);
        mounted.set(id, AttributeChange { size, ..AttributeChange::default() }).unwrap();
        mounted.release(id).unwrap();
    }
    let linked = find(&mounted, "put/3000");
    mounted.link(linked, ROOT, b"second name").unwrap();
    // Its extents do not fit its inode, so they cover holes.
    let scattered = create(&mounted, "scattered");
    (0..600).for_each(|at| mounted.write(scattered, At(at * 9000), b"x").unwrap());
    mounted.release(scattered).unwrap();
    // The mount dies with a file open that has no name.
    let nameless = create(&mounted, "nameless");
    mounted.write(nameless, At(0), &[1; 5000]).and_then(|()| mounted.sync(nameless)).unwrap();
    mounted.remove(ROOT, b"nameless", false).unwrap();
    rig
}

#[test]
fn a_copy_with_other_blocks_shows_the_same_files_and_frees_them_all() {
    let mut rig = worked_on();
    rig.vault().vault().apply(Op::Write([9; 32], b"a program's")).unwrap();
    let expected = seen(&mut rig);
    assert_eq!(expected.len(), 71);
    for block_size in [1024, 4096, 1500, 16_384, 1024] {
        let mut copied = copy(&mut rig, block_size).unwrap();
        assert!(seen(&mut copied) == expected, "{block_size}");
        let block = copied.vault().vault().apply(Op::Read([9; 32])).unwrap();
        assert_eq!(block.unwrap(), b"a program's");
        rig = copy(&mut copied, block_size).unwrap();
        assert_eq!(copied.empty_out(), EMPTY + 1, "{block_size}");
    }
}

#[test]
fn a_copy_that_cannot_hold_a_program_s_block_is_refused() {
    let mut rig = copy(&mut Rig::new(Blocks::Vault, 2, 100), 4096).unwrap();
    write(&rig.command(), "file", &[1; 9000]);
    assert!(copy(&mut rig, 2048).is_ok());
    rig.vault().vault().apply(Op::Write([9; 32], &[1; 3000])).unwrap();
    assert!(copy(&mut rig, 2048).err().unwrap().to_string().contains("3000 bytes"));
}
