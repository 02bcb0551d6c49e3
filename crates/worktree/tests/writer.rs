//! Writing into a work tree.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use leftoff_core::{
    Batch, Blob, Cancel, Content, Digest, FileKind, Hash, Operation, Plan, Supply, Version,
};
use leftoff_worktree::{Edit, Unsafe, apply, apply_after, reconcile, sift_batches};

fn wanting(root: &Path, path: &str, kind: FileKind, content: impl Content + 'static) -> Operation {
    let version = Version::new(kind, 0o700, Digest::Blake3(Hash::of(path.as_bytes())));
    Operation::new(root.join(path), Some((version, Arc::new(content))))
}

fn file(root: &Path, path: &str) -> Operation {
    wanting(root, path, FileKind::File, Blob::from_bytes("new"))
}

fn edits(operations: Vec<Operation>) -> Result<Vec<Edit>, Unsafe> {
    Ok(reconcile(operations, "/".as_ref(), &[], &[], false, &Cancel::default())?.edits)
}

/// Runs `check` in an empty folder, and gives what is there afterwards.
fn left_by(check: impl FnOnce(&Path)) -> String {
    let folder = tempfile::tempdir().unwrap();
    check(&folder.path().canonicalize().unwrap());
    let list = "find . -mindepth 1 | LC_ALL=C sort | xargs";
    let output = Command::new("sh").args(["-c", list]).current_dir(&folder).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().replace("./", "")
}

#[test]
fn new_folders_arrive_whole_or_join_one_that_came_meanwhile() {
    let left = left_by(|root| {
        let link = wanting(root, "a/l/link", FileKind::Link, Blob::from_bytes("../b"));
        let empty = wanting(root, "a/empty", FileKind::Folder, ());
        let edits = edits(vec![file(root, "a/b/c"), file(root, "a.txt"), link, empty]).unwrap();
        fs::create_dir_all(root.join("a/b/own")).unwrap();
        apply(&edits, root, &Cancel::default()).unwrap();
        assert_eq!(fs::read(root.join("a/l/link/c")).unwrap(), b"new");
    });
    assert_eq!(left, "a a.txt a/b a/b/c a/b/own a/empty a/l a/l/link");
}

#[test]
fn a_file_that_came_meanwhile_in_a_new_folder_is_not_overwritten() {
    let left = left_by(|root| {
        let edits = edits(vec![file(root, "a/b"), file(root, "c")]).unwrap();
        fs::create_dir(root.join("a")).unwrap();
        fs::write(root.join("a/b"), "own").unwrap();
        let error = apply(&edits, root, &Cancel::default()).unwrap_err();
        assert!(error.to_string().contains("it changed during the restore"));
        assert_eq!(fs::read(root.join("a/b")).unwrap(), b"own");
    });
    assert_eq!(left, "a a/b");
}

#[test]
fn a_failure_before_the_switch_leaves_nothing() {
    struct Damaged;
    impl Content for Damaged {
        fn write_to(&self, _: &mut dyn Write) -> io::Result<()> {
            Err(io::Error::other("damaged"))
        }
    }
    let left = left_by(|root| {
        let damaged = wanting(root, "a/z", FileKind::File, Damaged);
        let all = edits(vec![file(root, "a/b/c"), file(root, "d"), damaged]).unwrap();
        assert!(apply(&all, root, &Cancel::default()).is_err());
        let sound = edits(vec![file(root, "a/b/c"), file(root, "d")]).unwrap();
        let unsynced = || Err(io::Error::other("no sync"));
        assert!(
            apply_after(unsynced, || unreachable!(), &sound, root, None, &Cancel::default())
                .is_err()
        );
    });
    assert_eq!(left, "");
}

#[test]
fn a_batch_is_held_to_the_rules_of_its_files() {
    struct Same;
    impl Supply for Same {
        fn content(&self, _: Version) -> Arc<dyn Content> {
            Arc::new(Blob::from_bytes("new"))
        }
    }
    let write = |root: &Path, batches: &[(&str, &str)], operations| {
        let version = Version::new(FileKind::File, 0o600, Digest::Blake3(Hash::of(b"new")));
        let batch = |&(folder, name): &(&str, &str)| Batch {
            folder: root.join(folder),
            files: vec![(Path::new(name).as_os_str().into(), version)],
            supply: Arc::new(Same),
        };
        let (batches, off_limits) = (batches.iter().map(batch).collect(), vec![root.join("x/own")]);
        let mut plan = Plan { operations, batches, off_limits, ..Plan::default() };
        sift_batches(&mut plan, root, &[])?;
        let cancel = Cancel::default();
        let mut reconciled =
            reconcile(plan.operations, root, &plan.off_limits, &[], false, &cancel)?;
        reconciled.attach(&Vec::from_iter(plan.batches.into_iter().map(Arc::new)))?;
        apply(&reconciled.edits, root, &cancel).unwrap();
        Ok::<_, Unsafe>(())
    };
    let left = left_by(|root| {
        for reserved in [("x", ".git"), ("x/.git", "a"), ("x", "own"), ("x/own", "a")] {
            assert!(matches!(write(root, &[reserved], Vec::new()), Err(Unsafe::Reserved(_))));
        }
        for escaping in [("x", "../a"), ("x/..", "a")] {
            assert!(matches!(write(root, &[escaping], Vec::new()), Err(Unsafe::Escapes(_))));
        }
        let link = |path| vec![wanting(root, path, FileKind::Link, Blob::from_bytes("elsewhere"))];
        for (batches, operations) in [
            (&[("x", "a")][..], link("x")),
            (&[("x/y", "a")], link("x")),
            (&[("x", "y"), ("x/y", "a")], Vec::new()),
            (&[("x", "y")], vec![file(root, "x/y/a")]),
        ] {
            assert!(matches!(write(root, batches, operations), Err(Unsafe::ThroughLink(..))));
        }
        write(root, &[("x", "a"), ("x", "a"), ("y", "a"), ("z/z", "a")], vec![file(root, "y/a")])
            .unwrap();
    });
    assert_eq!(left, "x x/a y y/a z z/z z/z/a");
}

#[test]
fn no_spelling_of_a_path_passes_through_a_link_or_off_limits() {
    left_by(|root| {
        for spelling in ["x//a", "x/./a", "x/a/"] {
            let link = wanting(root, spelling, FileKind::Link, Blob::from_bytes("elsewhere"));
            assert!(matches!(edits(vec![link, file(root, "x/a/b")]), Err(Unsafe::ThroughLink(..))));
            let (operations, limits) = (vec![file(root, "x/a/b")], [root.join(spelling)]);
            let refused =
                reconcile(operations, "/".as_ref(), &limits, &[], false, &Cancel::default());
            assert!(matches!(refused, Err(Unsafe::Reserved(_))));
        }
    });
}
