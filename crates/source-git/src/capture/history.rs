//! Packing the objects that the remote may lack.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use leftoff_core::{Blob, BlobInfo, CaptureContext, Hash, create_private_folder};
use leftoff_git::{Id, Mode, ObjectKind, Repo, Result};
use serde::{Deserialize, Serialize};

use crate::lfs;
use crate::state::{History, RepoState};

/// A repository's [`History`], before its blobs have names.
pub(super) struct Packed {
    pub(super) history: History,
    pub(super) bundle: Option<Blob>,
    pub(super) staged_pack: Option<Blob>,
    pub(super) lfs: Vec<(Id, Blob)>,
}

/// What packing some objects came to.
#[derive(Default, Serialize, Deserialize)]
struct Pack {
    file: Option<BlobInfo>,
    bases: Vec<Id>,
    tag_bases: Vec<Id>,
    depth: Option<usize>,
    lfs: Vec<(Id, BlobInfo)>,
}

pub(super) fn pack(repo: &Repo, state: &RepoState, context: &CaptureContext) -> Result<Packed> {
    let (refs, shallow) = (&state.setup.refs, repo.shallow());
    let tips: BTreeSet<_> = refs.tips().chain(state.setup.operation.commits(repo)).collect();
    let tags: BTreeSet<_> = refs
        .refs
        .iter()
        .filter(|found| found.is_tag() && repo.objects().has(found.id))
        .map(|tag| tag.id)
        .collect();
    // A remote inside the workspace is no more there at a restore than this repository is.
    let remote = state.setup.settings.remotes.first();
    let has_remote = remote.is_some_and(|remote| {
        !Path::new(remote.url.trim_start_matches("file://")).starts_with(&context.workspace)
    });
    let held = |ids: &[Id]| -> BTreeSet<_> {
        ids.iter()
            .chain(&shallow)
            .copied()
            .filter(|&id| has_remote && repo.objects().has(id))
            .collect()
    };
    let (lasting, published) = (
        held(&refs.lasting),
        if tags.is_empty() { BTreeSet::new() } else { held(&refs.published) },
    );

    let mut header = Vec::new();
    header.extend(
        refs.refs
            .iter()
            .flat_map(|found| [format!("{} ", found.id).as_bytes(), &found.name, b"\n"].concat()),
    );
    header.extend(refs.head.commit.iter().flat_map(|id| format!("{id} HEAD\n").into_bytes()));
    let cache = Cache::new(repo, &context.cache);
    let (bundle, bundle_file) = if tips.is_subset(&lasting) && tags.is_empty() && shallow.is_empty()
    {
        (Pack { bases: tips.into_iter().collect(), ..Pack::default() }, None)
    } else {
        cache.get("bundle", &(&tips, &tags, &lasting, &published, Hash::of(&header)), |file| {
            let (mut objects, bases) = unpublished(repo, &tips, &lasting)?;
            let (tagged, tag_bases) = unpublished(repo, &tags, &(&published | &tips))?;
            objects.extend(tagged);
            let prerequisites = bases.iter().map(|id| format!("-{id}\n")).collect::<String>();
            let start = format!(
                "# v3 git bundle\n@object-format={}\n{prerequisites}",
                repo.hash_kind().name()
            );
            let depth = (!shallow.is_empty() && !bases.is_empty())
                .then(|| repo.rev_list(&[], bases.iter().copied(), []))
                .transpose()?;
            let pack =
                write_pack(repo, &[start.as_bytes(), &header, b"\n"].concat(), &objects, file)?;
            Ok(Pack {
                bases,
                tag_bases,
                depth: depth.map(|commits| commits.lines().count()),
                ..pack
            })
        })?
    };

    let staged = state.index.staged.iter().flat_map(|staged| &staged.slot.stages);
    let staged: BTreeSet<_> = staged
        .filter(|(_, entry)| entry.mode != Mode::Gitlink)
        .map(|(_, entry)| entry.id)
        .collect();
    let (index_pack, staged_pack) = if staged.is_empty() {
        Default::default()
    } else {
        // A partial clone may lack some, which are then the remote's to give.
        let here =
            staged.iter().filter(|&&id| repo.objects().has(id) || repo.partial_filter().is_none());
        cache.get("staged", &staged, |file| {
            write_pack(
                repo,
                b"",
                here.map(|id| format!("{id}\n")).collect::<String>().as_bytes(),
                file,
            )
        })?
    };

    let lfs = bundle
        .lfs
        .iter()
        .chain(&index_pack.lfs)
        .map(|&(id, info)| (id, Blob::in_file(lfs::object_path(repo, id), info)))
        .collect();
    let Pack { bases, tag_bases, depth, .. } = bundle;
    let history = History {
        bases,
        tag_bases,
        depth,
        shallow,
        filter: repo.partial_filter(),
        ..History::default()
    };
    Ok(Packed { history, bundle: bundle_file, staged_pack, lfs })
}

/// The objects of `tips` that `held` lacks, a line each, and the commits that they rest on.
fn unpublished(
    repo: &Repo,
    tips: &BTreeSet<Id>,
    held: &BTreeSet<Id>,
) -> Result<(Vec<u8>, Vec<Id>)> {
    let options: &[_] = if repo.partial_filter().is_some() {
        &["--objects", "--boundary", "--missing=allow-promisor"]
    } else {
        &["--objects", "--boundary"]
    };
    let listed = if tips.is_subset(held) {
        Vec::new()
    } else {
        repo.rev_list(options, tips.iter().copied(), held.iter().copied())?
    };
    let mut bases: BTreeSet<_> = tips.iter().filter_map(|&tip| repo.objects().peel(tip)).collect();
    let mut objects = Vec::new();
    for line in listed.lines_with_terminator() {
        match line.strip_prefix(b"-") {
            Some(boundary) => bases.extend(Id::from_hex(boundary.trim())),
            None => {
                first_id(line).map(|id| bases.remove(&id));
                objects.extend(line);
            }
        }
    }
    Ok((
        objects,
        bases
            .into_iter()
            .filter(|&id| matches!(repo.objects().header(id), Some((ObjectKind::Commit, _))))
            .collect(),
    ))
}

fn first_id(line: &[u8]) -> Option<Id> {
    Id::from_hex(line.fields().next()?)
}

fn write_pack(repo: &Repo, header: &[u8], objects: &[u8], path: &Path) -> Result<Pack> {
    if objects.is_empty() {
        return Ok(Pack::default());
    }
    let mut file = io::BufWriter::new(File::create(path)?);
    file.write_all(header)?;
    // One thread gives the same bytes each time, so a store keeps what is unchanged only once.
    let options = [
        "--stdout",
        "--quiet",
        "--delta-base-offset",
        "--compression=1",
        "--threads=1",
        "--window-memory=32m",
    ];
    repo.git("pack-objects").args(options).stream(objects, &mut file)?;
    file.into_inner().map_err(io::Error::from)?.sync_all()?;

    let candidates = objects
        .lines()
        .filter_map(first_id)
        .take(if repo.common_dir().join("lfs").exists() { usize::MAX } else { 0 });
    let pointees = candidates.filter_map(|id| lfs::pointee(repo, id));
    let lfs = pointees
        .filter_map(|id| Some((id, Blob::from_file(lfs::object_path(repo, id)).ok()?.info())))
        .collect();
    Ok(Pack { file: Some(Blob::from_file(path.to_owned())?.info()), lfs, ..Pack::default() })
}

/// The last pack of each kind, so that a checkpoint with no new commit runs no git at all.
struct Cache(PathBuf);

impl Cache {
    fn new(repo: &Repo, cache: &Path) -> Self {
        Self(cache.join(format!("{:.32}.packs", Hash::of(repo.root().as_os_str().as_bytes()))))
    }

    fn get(
        &self,
        name: &str,
        inputs: &impl Serialize,
        make: impl FnOnce(&Path) -> Result<Pack>,
    ) -> Result<(Pack, Option<Blob>)> {
        let (key, file, record) =
            (Hash::of_json(inputs), self.0.join(name), self.0.join(format!("{name}.json")));
        let is_whole = |pack: &Pack| {
            pack.file.is_none_or(|info| {
                file.metadata().is_ok_and(|metadata| metadata.len() == info.size)
            })
        };
        let pack = match fs::read(&record)
            .ok()
            .and_then(|json| serde_json::from_slice::<(Hash, Pack)>(&json).ok())
        {
            Some((known, pack)) if known == key && is_whole(&pack) => pack,
            _ => {
                create_private_folder(&self.0)?;
                [&record, &file].into_iter().for_each(|stale| _ = fs::remove_file(stale));
                let pack = make(&file)?;
                fs::write(&record, serde_json::to_vec(&(key, &pack)).map_err(io::Error::from)?)?;
                pack
            }
        };
        let blob = pack.file.map(|info| Blob::in_file(file, info));
        Ok((pack, blob))
    }
}
