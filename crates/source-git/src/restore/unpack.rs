//! Taking from a snapshot's bundles and packs the objects that the target lacks.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use bstr::ByteSlice;
use leftoff_core::{Blob, RestoreContext, SourceError};
use leftoff_git::{Error, Git, Id, Repo};

use super::Result;
use super::objects::admit;
use super::target::Target;
use crate::bundles::{Chain, Contents, format};
use crate::state::History;

/// As in a fetch, fewer objects than this stay loose, so that many restores leave few packs.
const WORTH_A_PACK: usize = 100;
const LARGEST_LOOSE: u64 = 1 << 20;

/// Fills the quarantine, with one pack at most. Gives the bundles that a capture can go on from.
pub(super) fn unpack(
    target: &Target,
    history: &History,
    chain: &Chain,
    context: &RestoreContext<'_>,
) -> Result<Vec<(Blob, Contents)>> {
    let blob = |name| {
        context.snapshot.blob(Some(name)).ok_or_else(|| {
            SourceError::Unavailable(format!(
                "the commits or staged changes of {} were not stored",
                target.root.display()
            ))
        })
    };
    let damaged = |error| SourceError::Refused(format!("its git objects are damaged: {error}"));
    let (repo, mut stage) = (&target.repo, None);
    let mut index = |pack: &mut (dyn Read + Send)| {
        let stage = match &mut stage {
            Some(stage) => stage,
            none => none.insert(Stage::new(repo, context)?),
        };
        stage.index(pack).map_err(damaged)
    };

    let known = if history.bundles.is_empty() { Vec::new() } else { chain.links() };
    let (mut bundles, mut seen) = (Vec::new(), HashSet::new());
    for name in &history.bundles {
        let bundle = blob(name)?;
        let is_here =
            |contents: &&Contents| contents.objects.iter().all(|&id| repo.objects().has(id));
        let link = known.iter().find(|link| link.file.info == bundle.info());
        let contents = match link.map(|link| &link.contents).filter(is_here) {
            _ if !seen.insert(bundle.info()) => None,
            Some(contents) => Some(contents.clone()),
            None => contents(repo, bundle, &index(&mut format::pack_of(bundle)?)?)?,
        };
        bundles.extend(contents.map(|contents| (bundle.clone(), contents)));
    }
    if let Some(name) = history.bundle.as_ref().filter(|_| history.bundles.is_empty()) {
        index(&mut format::pack_of(blob(name)?)?)?;
    }
    if let Some(name) = &history.staged_pack {
        index(&mut blob(name)?.open()?)?;
    }
    stage.map_or(Ok(()), |stage| stage.hand_over(repo, context))?;
    Ok(bundles)
}

/// What git found in a bundle, unless it is not just as a capture writes one. Git has added the
/// bases of its deltas after its own entries.
fn contents(repo: &Repo, bundle: &Blob, indexed: &Indexed) -> io::Result<Option<Contents>> {
    let (kind, mut start) = (repo.hash_kind(), Vec::new());
    let header = format::header(kind);
    bundle.open()?.take(header.len() as u64).read_to_end(&mut start)?;
    let count = format::count(format::pack_of(bundle)?)?;
    let Some((own, added)) = indexed.entries.split_at_checked(count) else { return Ok(None) };
    let ids = |entries: &[(u64, Id)]| entries.iter().map(|&(_, id)| id).collect::<BTreeSet<_>>();
    let contents = Contents { objects: ids(own), bases: ids(added) };
    let end = added.first().map_or(indexed.end, |&(offset, _)| offset);
    let is_plain = start == header
        && contents.objects.len() == count
        && end == format::end_of_entries(kind, bundle);
    Ok(is_plain.then_some(contents))
}

/// A pack's objects with their offsets, and where the last one ends.
struct Indexed {
    entries: Vec<(u64, Id)>,
    end: u64,
}

/// Where packs are indexed. It has the target's objects but none of its settings, under which a
/// partial clone would ask its remote for the bases of deltas.
struct Stage {
    repo: Repo,
    git_dir: PathBuf,
}

impl Stage {
    fn new(target: &Repo, context: &RestoreContext<'_>) -> Result<Self> {
        let git_dir = context.scratch.folder()?;
        Git::new("init", context.cancel)
            .args([
                "--quiet",
                "--bare",
                "--template=",
                "--object-format",
                target.hash_kind().name(),
            ])
            .arg(&git_dir)
            .run()?;
        Ok(Self { repo: target.quarantined(&git_dir.join("objects"))?, git_dir })
    }

    fn git(&self, subcommand: &str) -> Git {
        self.repo.git(subcommand).env("GIT_DIR", &self.git_dir)
    }

    fn index(&self, pack: impl Read + Send) -> leftoff_git::Result<Indexed> {
        let mut printed = Vec::new();
        let index = self.git("index-pack").args(["--stdin", "--fix-thin"]);
        index.setting("core.fsync", "none").stream(pack, &mut printed)?;
        let checksum = printed.fields().nth(1).and_then(Id::from_hex);
        let checksum = checksum.ok_or_else(|| Error::Corrupt("git named no pack".into()))?;
        let objects = self.repo.objects();
        let size = objects.folder().join(format!("pack/pack-{checksum}.pack")).metadata()?.len();
        let end = size.saturating_sub(checksum.as_bytes().len() as u64);
        Ok(Indexed { entries: objects.in_pack(checksum)?, end })
    }

    /// Gives the target the objects that only this stage has.
    fn hand_over(self, target: &Repo, context: &RestoreContext<'_>) -> Result<()> {
        let lacked = context.scratch.folder()?;
        std::fs::create_dir(lacked.join("pack"))?;
        let options = ["--quiet", "--local", "--keep-unreachable", "--non-empty", "--window=0"];
        let repack = self.git("pack-objects").setting("pack.packSizeLimit", "0").args(options);
        let printed = repack.arg("--delta-base-offset").arg(lacked.join("pack/pack")).run()?;
        let Some(checksum) = Id::from_hex(printed.trim()) else { return Ok(()) };
        let pack = lacked.join(format!("pack/pack-{checksum}.pack"));
        if format::count(File::open(&pack)?)? >= WORTH_A_PACK
            || pack.metadata()?.len() > LARGEST_LOOSE
        {
            return Ok(admit(&lacked, target.objects().folder())?);
        }
        let loosen = target.git("unpack-objects").arg("-q").setting("core.fsync", "loose-object");
        Ok(loosen
            .setting("core.fsyncMethod", "batch")
            .stream(File::open(pack)?, &mut io::sink())?)
    }
}
