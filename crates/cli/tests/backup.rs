//! `vault backup` and its snapshots, with `rsync` as the judge of what is identical.

mod common;

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use common::service::can_mount;
use common::{Machine, text};
use serde_json::json;
use veilram_crypto::Stream;

const GIT: &str = "git -C home/project -c user.name=tests -c user.email=tests@example.com \
    -c gc.auto=0 -c maintenance.auto=false -c commit.gpgsign=false";

impl Machine {
    #[track_caller]
    fn assert_identical(&self, original: &str, copy: &str) {
        assert_eq!(self.shell(&format!("rsync -naHAXci --delete {original}/ {copy}/")), "");
    }

    fn back_up(&self, arguments: &str) -> String {
        self.json(&format!("vault backup {arguments}"))["snapshot"].as_str().unwrap().into()
    }

    /// Checks a snapshot of `home` against a local tree.
    #[track_caller]
    fn assert_restores(&self, vault: &str, snapshot: &str, original: &str) {
        self.shell("if [ -e out ]; then chmod -R u+w out; rm -r out; fi");
        self.run(&format!("vault get {vault} home out --snapshot {snapshot}"));
        self.assert_identical(original, "out");
    }

    /// Checks the present `home` against a local tree.
    #[track_caller]
    fn assert_holds(&self, vault: &str, original: &str) {
        self.run(&format!("vault get {vault} home {vault}.live"));
        self.assert_identical(original, &format!("{vault}.live"));
    }

    fn snapshot_ids(&self, vault: &str) -> Vec<String> {
        let all = self.json(&format!("vault snapshots {vault}"));
        let ids = all["snapshots"].as_array().unwrap().iter();
        ids.map(|snapshot| snapshot["id"].as_str().unwrap().into()).collect()
    }

    fn kill_after(&self, line: &str, milliseconds: u64) {
        let mut child = self.command(line).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(Duration::from_millis(milliseconds));
        child.kill().unwrap();
        child.wait().unwrap();
    }

    /// Makes `home`, with all that a faithful copy has to keep.
    fn home(&self) {
        self.awkward_tree("home/awkward", 20);
        self.write_random("home/large", 300_000);
        self.shell(
            "cd home; echo one > linked; ln linked awkward/linked-too; mkfifo pipe
             truncate -s 40M sparse; echo end >> sparse; mkdir shared; echo two > shared/file
             setfattr -n user.colour -v blue large shared
             setfacl -m u:1234:rw shared/file; setfacl -d -m g:99:rx shared
             if [ $(id -u) = 0 ]; then chown 1234:5678 large; chown -h 7:8 awkward/link; fi",
        );
    }
}

fn a_days_work(night: u64) -> String {
    let work = match night % 6 {
        0 => format!("{GIT} gc -q --prune=now"),
        1 => format!("mv home/large home/moved; cp home/moved home/large; echo {night} >> home/large"),
        2 => "rm -r home/moved; mkdir home/moved; mv home/linked home/moved/; echo new > home/linked".into(),
        3 => format!("rm -r home/moved; ln -s nowhere home/moved; ln home/linked home/link-{night}"),
        4 => format!("rm home/moved; setfattr -n user.night -v {night} home/large; chmod 600 home/linked"),
        // The size and the time stay.
        _ => format!(
            "touch -r home/large time; printf {night} | dd of=home/large conv=notrunc 2>&1
             touch -r time home/large; mv home/awkward home/was; mkdir home/awkward; mv home/was home/awkward/"
        ),
    };
    format!(
        "{work}
         victim=$(find home/project -name '*.rs' | sort | sed -n {night}p)
         case {} in 0) rm $victim;; 1) mv $victim $victim.old;; *) echo // {night} >> $victim;; esac
         {GIT} add -A; {GIT} commit -qm 'Night {night}'",
        night % 3
    )
}

#[test]
fn each_of_thirty_nights_restores_to_that_nights_tree() {
    let machine = Machine::new();
    machine.home();
    machine.copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "home/project");
    machine.shell(&format!("{GIT} init -q"));
    machine.run("vault init v");
    let mut random = Stream::seeded(19);
    let mut nights = Vec::new();
    for night in 1..=30 {
        machine.shell(&a_days_work(night));
        machine.shell(&format!("cp -a home night-{night}"));
        if night % 2 == 1 {
            machine.kill_after("vault backup v home", 150 + u64::from(random.word() as u16) % 500);
        }
        nights.push((machine.back_up("v home"), format!("night-{night}")));
    }
    nights.iter().for_each(|(id, tree)| machine.assert_restores("v", id, tree));
    machine.shell("git -C out/project fsck --strict");

    let forget = format!("vault forget v {}", nights[20].0);
    machine.kill_after(&forget, 300);
    let older = machine.snapshot_ids("v").into_iter().take_while(|id| *id != nights[27].0);
    machine.run(&format!("vault forget v {}", older.collect::<Vec<_>>().join(" ")));
    nights[27..].iter().for_each(|(id, tree)| machine.assert_restores("v", id, tree));
    machine.run("vault check v");
    machine.run(&format!("vault forget v {}", machine.snapshot_ids("v").join(" ")));
    machine.assert_holds("v", "night-30");
    machine.run("vault rm v home -r");
    assert!(machine.json("vault info v")["used"].as_u64().unwrap() <= 3 * 4096);
}

#[test]
fn excludes_a_dry_run_and_diff_agree() {
    let machine = Machine::new();
    for name in ["a.txt", "a.log", "keep.log", "target/x", "sub/target", "sub/b.txt"] {
        machine.write(format!("home/{name}"), name);
    }
    machine.write("patterns", "\u{feff}# Logs\r\n*.log\r\n\r\n!keep.log\r\n");
    let excludes = "--exclude-from patterns --exclude target/";
    machine.run(&format!("vault backup v home --create {excludes}"));
    let found = machine.run("vault find v --name *t*");
    assert_eq!(found, "home/a.txt\nhome/sub/b.txt\nhome/sub/target\n");
    assert_eq!(machine.json("vault du v home")["size"], 32);
    machine.run(&format!("vault diff v home {excludes}"));

    machine.shell("cd home; rm a.txt; echo new > c; echo more >> sub/b.txt");
    let expected = [json!(["c"]), json!(["sub/b.txt"]), json!(["a.txt"])];
    for (code, command) in [(0, "backup v home --dry-run"), (1, "diff v home")] {
        let output = machine.expect(code, &format!("vault {command} {excludes} --json"));
        let said: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(["added", "changed", "removed"].map(|list| said[list].clone()), expected);
    }
    assert_eq!(machine.snapshot_ids("v").len(), 1);

    machine.shell("rm -r home; mkdir home");
    machine.refuse(2, "vault backup v home", "--allow-empty");
    machine.run("vault backup v home --allow-empty");
    assert_eq!(machine.run("vault ls v home"), "");
}

#[test]
fn forget_keeps_by_restics_rules_and_dates_choose_a_snapshot() {
    let mut machine = Machine::new();
    machine.1.push(("TZ".into(), "UTC".into()));
    machine.run("vault init v");
    // A Sunday ends a week.
    let times = ["10-31T09", "11-28T09", "11-29T09", "11-30T09", "12-01T09", "12-01T21"];
    for time in times {
        machine.write("home/when", time);
        machine.back_up(&format!("v home --time 2026-{time}:00Z"));
    }
    assert_eq!(machine.run("vault get v home/when - --snapshot 2026-11-29"), times[2]);
    machine.refuse(3, "vault ls v --snapshot 2026-01-01", "snapshot");
    let ids = machine.snapshot_ids("v");
    for (rules, kept) in [
        ("--keep-last 2", &[4, 5][..]),
        ("--keep-daily 3", &[2, 3, 5]),
        ("--keep-weekly 2", &[2, 5]),
        ("--keep-monthly 9 --keep-daily 1", &[0, 3, 5]),
    ] {
        let said = machine.json(&format!("vault forget v {rules} --dry-run"));
        let left: Vec<_> =
            said["snapshots"].as_array().unwrap().iter().map(|it| &it["id"]).collect();
        assert_eq!(left, kept.iter().map(|&index| &ids[index][..]).collect::<Vec<_>>(), "{rules}");
    }
    machine.refuse(2, "vault forget v", "--keep-last");
    machine.run("vault forget v --keep-weekly 2");
    assert_eq!(machine.snapshot_ids("v"), [&*ids[2], &ids[5]]);
}

#[test]
fn no_command_or_mount_alters_a_snapshot_and_what_others_wrote_is_kept() {
    if !can_mount() {
        return;
    }
    let machine = Machine::new();
    machine.home();
    let first = machine.back_up("v home --create");
    machine.write("other", "from elsewhere");
    machine.run("vault put v other home/shared/other");
    machine.run("vault rm v home/pipe home/awkward/empty -r");
    let mount = machine.mount("v", "");
    machine.shell(
        "cmp home/large mount/home/large; cd mount/home
         test $(getfattr --only-values -n user.colour large) = blue
         echo more >> large; setfattr -n user.colour -v red large; truncate -s 5 sparse
         mv awkward/link moved; chmod 700 awkward; setfacl -m u:77:r linked
         echo inherits > shared/new; getfacl -n shared/new | grep -q '^group:99:r-x'
         cd ../..; cp -a mount/home edited",
    );
    mount.stop_cleanly();
    machine.assert_holds("v", "edited");
    machine.assert_restores("v", &first, "home");

    let output = machine.expect(0, "vault backup v home --json");
    let said: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let kept = said["kept"].as_str().unwrap();
    assert!(text(&output.stderr).contains(kept));
    machine.run(&format!("vault forget v {first}"));
    machine.assert_restores("v", kept, "edited");
    machine.assert_restores("v", "latest", "home");

    let mount = machine.mount("v", "--snapshot latest");
    machine.assert_identical("home", "mount/home");
    machine.shell("! touch mount/home/new 2>&1");
    mount.stop_cleanly();
}

#[test]
fn a_backup_keeps_all_that_it_replaces_of_another_machine() {
    let machine = Machine::new();
    machine.write("desk/file", "desk");
    machine.write("laptop/file", "lap!");
    machine.shell("touch -r desk/file laptop/file");
    let first = machine.back_up("v desk home --create --host desk");
    let said = machine.json("vault backup v laptop home --host laptop");
    assert_eq!(said["kept"], *first);
    assert!(machine.json("vault backup v laptop home --host laptop")["kept"].is_null());

    // Now no snapshot has the laptop's file.
    machine.run(&format!("vault forget v {}", machine.snapshot_ids("v").join(" ")));
    let kept = |line: &str| machine.json(line)["kept"].as_str().unwrap().to_owned();
    machine.assert_restores("v", &kept("vault backup v desk home --host desk"), "laptop");

    // This differs from the source only in its bytes.
    machine.run("vault put v laptop/file home/file --force");
    let id = kept("vault backup v desk home --host desk");
    assert_eq!(machine.run(&format!("vault get v home/file - --snapshot {id}")), "lap!");
}

#[test]
fn a_hard_link_from_outside_does_not_reach_into_a_snapshot() {
    if !can_mount() {
        return;
    }
    let machine = Machine::new();
    machine.home();
    machine.back_up("v home --create");
    let mount = machine.mount("v", "");
    machine.shell(
        "cd mount; echo small > home/small; cp ../home/large home/holes; truncate -s 9G home/holes
         echo end >> home/holes; for name in large small holes; do ln home/$name $name; done",
    );
    let said = machine.json("vault backup v home");
    machine.shell("cd mount; for name in large small holes; do echo changed > $name; done");
    mount.stop_cleanly();
    machine.run(&format!("vault get v home out --snapshot {}", said["kept"].as_str().unwrap()));
    machine.shell("cmp home/large out/large; cmp -n 300000 home/large out/holes");
    assert_eq!(machine.shell("cat out/small; tail -c 4 out/holes"), "small\nend\n");
    assert!(machine.json("vault info v")["used"].as_u64().unwrap() < 2 << 20);
}

#[test]
fn a_copy_does_not_inherit_the_acl_of_its_new_folder() {
    let machine = Machine::new();
    machine.home();
    machine.back_up("v home --create");
    machine.shell("mkdir open; setfacl -d -m u:4321:rwx open");
    machine.run("vault get v home open/out");
    machine.assert_identical("home", "open/out");
}

#[test]
fn what_cannot_be_read_ends_a_put_only_without_keep_going() {
    let machine = Machine::new();
    machine.write("home/file", "file");
    // Not even root can read what has a path of more than 4,096 bytes.
    let [half, name] = [9, 1].map(|names| format!("{}/", "n".repeat(255)).repeat(names));
    machine.shell(&format!("mkdir -p home/{half} {half}; mv {name} home/{half}"));
    machine.run("vault init v");
    machine.refuse(1, "vault put v home", "too long");
    machine.refuse(8, "vault put v home --keep-going", "too long");
    machine.refuse(8, "vault backup v home second", "too long");
    for path in ["home", "second"] {
        assert_eq!(machine.run(&format!("vault get v {path}/file -")), "file");
    }
}

#[test]
fn put_and_copy_are_faithful_too() {
    let machine = Machine::new();
    machine.home();
    machine.shell("rm home/pipe");
    machine.run("vault put v home --create");
    machine.assert_holds("v", "home");
    assert_eq!(machine.shell("du -k v.live/sparse | awk '{ print $1 < 1000 }'"), "1\n");
    machine.shell("cp -a home first; echo changed > home/shared/file");
    let said = machine.json("vault backup v home");
    machine.shell("cp -a home second; rm home/large");
    machine.back_up("v home");
    machine.run("vault copy v same");
    machine.run("vault copy v other --block-size 2KiB --layout levels");
    for vault in ["same", "other"] {
        assert_eq!(machine.snapshot_ids(vault), machine.snapshot_ids("v"));
        machine.assert_restores(vault, said["kept"].as_str().unwrap(), "first");
        machine.assert_restores(vault, said["snapshot"].as_str().unwrap(), "second");
        machine.run(&format!("vault forget {vault} {}", machine.snapshot_ids(vault).join(" ")));
        machine.assert_holds(vault, "home");
    }
    let snapshot = said["snapshot"].as_str().unwrap();
    machine.run(&format!("vault check v --salvage saved --snapshot {snapshot}"));
    machine.assert_identical("second", "saved/home");
}

#[test]
fn an_update_fetches_what_is_missing_and_keeps_what_is_newer() {
    let machine = Machine::new();
    machine.home();
    machine.back_up("v home --create");
    machine.kill_after("vault get v home out --update", 350);
    machine.run("vault get v home out --update");
    machine.assert_identical("home", "out");
    machine.shell(
        "rm out/large out/linked; echo old > out/shared/file; touch -d 2001-01-01 out/shared/file",
    );
    machine.run("vault get v home out --update");
    machine.assert_identical("home", "out");
    assert_eq!(machine.json("vault get v home out --update")["files"], 0);
    machine.shell("echo mine > out/large; touch -d 2100-01-01 out/large");
    machine.refuse(8, "vault get v home out --update", "large");
    assert_eq!(machine.read("out/large"), b"mine\n");
    machine.run("vault get v home out --update --force");
    machine.assert_identical("home", "out");
}

#[test]
fn a_released_vault_takes_snapshots_where_it_is() {
    let machine = Machine::new();
    machine.copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/version-2"), "v");
    machine.run("vault get v / before");
    machine.home();
    let first = machine.back_up("v home");
    machine.shell("cp -a home first; rm home/large");
    machine.back_up("v home");
    machine.assert_restores("v", &first, "first");
    assert_eq!(machine.json("vault info v")["layout"], "levels");
    machine.run("vault rm v home -r");
    machine.run("vault get v / after");
    machine.assert_identical("-O before", "after");
}
