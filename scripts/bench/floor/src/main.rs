//! Makes only the system calls that a benchmark's work cannot do without, on every core. Nothing is
//! parsed, hashed, compared or compressed. `compare.py` times it beside leftoff.
//!
//! `floor STEP ARGUMENT...`, in a workspace. A list is a file of sorted paths, each ended by a NUL.
//!
//! - `scan LIST` looks at each file and its folder.
//! - `list LIST` also reads each folder's names, as a scan with no cache must to find new files.
//! - `keep LIST` copies the files into one new file beside the workspace, and syncs it.
//! - `put LIST` replaces the files with those in the folder `$FROM`, once all are on disk.
//! - `run SCRIPT` runs it in `sh`.

use std::collections::HashSet;
use std::env;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{self, Command};
use std::sync::Mutex;

use rayon::prelude::*;
use rustix::fs::{AtFlags, fstat, statat};

/// The disk writes one piece while the next is copied.
const PIECE: u64 = 8 << 20;

fn main() -> io::Result<()> {
    let words: Vec<_> = env::args().skip(1).collect();
    for [step, argument] in words.as_chunks().0 {
        let with_list = |step: fn(&[&str]) -> io::Result<()>| {
            step(&Vec::from_iter(fs::read_to_string(argument)?.split_terminator('\0')))
        };
        match step.as_str() {
            "scan" => with_list(|paths| scan(paths, false))?,
            "list" => with_list(|paths| scan(paths, true))?,
            "keep" => with_list(keep)?,
            "put" => with_list(put)?,
            "run" => _ = Command::new("sh").args(["-c", argument]).status()?,
            _ => return Err(io::Error::other(format!("no such step: {step}"))),
        }
    }
    Ok(())
}

fn folder_and_name(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or((".", path))
}

fn scan(paths: &[&str], reads_names: bool) -> io::Result<()> {
    let (folders, listed) = (
        paths.par_chunk_by(|a, b| folder_and_name(a).0 == folder_and_name(b).0),
        Mutex::new(HashSet::new()),
    );
    folders.try_for_each(|paths| {
        let path = folder_and_name(paths[0]).0;
        let folder = File::open(path)?;
        fstat(&folder)?;
        // A folder's files may come in several runs.
        if reads_names && listed.lock().is_ok_and(|mut it| it.insert(path)) {
            fs::read_dir(path)?.count();
        }
        for path in paths {
            statat(&folder, folder_and_name(path).1, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(())
    })
}

fn keep(paths: &[&str]) -> io::Result<()> {
    let kept =
        File::options().append(true).create(true).open(format!("../kept-{}", process::id()))?;
    rayon::scope(|scope| {
        paths.par_iter().try_for_each_init(Vec::new, |piece, path| {
            let file = File::open(path)?;
            loop {
                piece.clear();
                let read = (&file).take(PIECE).read_to_end(piece)?;
                (&kept).write_all(piece)?;
                if (read as u64) < PIECE {
                    return io::Result::Ok(());
                }
                scope.spawn(|_| _ = kept.sync_data());
            }
        })
    })?;
    kept.sync_data()
}

fn put(paths: &[&str]) -> io::Result<()> {
    let from = env::var_os("FROM").ok_or(io::Error::other("FROM is not set"))?;
    let new = |path| format!("{path}.new");
    paths.par_iter().try_for_each(|path| {
        File::create(new(path))?.write_all(&fs::read(Path::new(&from).join(path))?)
    })?;
    rustix::fs::sync();
    paths.par_iter().try_for_each(|path| fs::rename(new(path), path))
}
