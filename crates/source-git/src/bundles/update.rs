//! Making a chain hold exactly the listed objects, with as few new bundles as will do.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::Write;
use std::ops::Range;

use leftoff_core::Scratch;
use leftoff_git::{Id, ObjectKind, Repo, Result};

use super::listing::Object;
use super::{Chain, Contents, Link, Listing, format};
use crate::cache::{Cache, Kept};

/// A bundle is merged with the later ones once together they are this many times its size. So the
/// chain's length, and how often an object is stored again, grow with the logarithm of its size.
const GROWTH: u64 = 4;

/// A bundle of this size is merged no more: to store it again costs more than to name it in
/// hundreds of manifests.
const SETTLED: u64 = 256 << 10;

/// Git looks through all offered bases for each path.
const MOST_OFFERED: usize = 4096;

impl Chain {
    /// Gives the bundles, in order. One that holds anything unlisted gives way to its other objects.
    pub(crate) fn update(
        &self,
        repo: &Repo,
        listing: &Listing,
        scratch: &Scratch,
    ) -> Result<Vec<Kept>> {
        let (cache, listed) = (&self.cache, &listing.objects);
        let mut next = Builder {
            repo,
            cache,
            scratch,
            links: Vec::new(),
            held: HashSet::new(),
            latest: HashMap::new(),
        };
        // A tag's objects may be listed twice, and the first place counts.
        let places: HashMap<_, _> =
            listed.iter().enumerate().rev().map(|(at, &Object(id, _))| (id, at)).collect();
        let wanted = |ids: &mut dyn Iterator<Item = &Id>, held: &HashSet<Id>| {
            let mut found: Vec<_> =
                ids.filter(|id| !held.contains(id)).filter_map(|id| places.get(id)).collect();
            found.sort_unstable();
            found.into_iter().map(|&at| &listed[at]).collect::<Vec<_>>()
        };
        for link in self.links() {
            let Contents { objects, bases } = &link.contents;
            let wanted = wanted(&mut objects.iter(), &next.held);
            if wanted.len() == objects.len()
                && bases.iter().all(|base| next.held.contains(base))
                && cache.has(link.file)
            {
                next.push(link, &wanted);
            } else {
                next.pack(&wanted)?;
            }
        }
        next.pack(&wanted(&mut places.keys(), &next.held))?;
        while let Some(run) = due_for_merging(&next.links) {
            next.merge(run)?;
        }
        self.save(&next.links)
    }
}

struct Builder<'a> {
    repo: &'a Repo,
    cache: &'a Cache,
    scratch: &'a Scratch,
    links: Vec<Link>,
    /// Their objects.
    held: HashSet<Id>,
    /// The newest of those at each path.
    latest: HashMap<&'a str, Id>,
}

impl<'a> Builder<'a> {
    fn push(&mut self, link: Link, objects: &[&'a Object]) {
        self.held.extend(&link.contents.objects);
        self.latest
            .extend(objects.iter().filter_map(|Object(id, path)| Some((path.as_deref()?, *id))));
        self.links.push(link);
    }

    /// The newest commits are the likeliest to be thrown away, so they go in small bundles.
    fn pack(&mut self, objects: &[&'a Object]) -> Result<()> {
        let commits: Vec<_> = (0..objects.len()).filter(|&at| objects[at].1.is_none()).collect();
        if commits.len() > 4 {
            let (older, newer) = objects.split_at(commits[commits.len() * 7 / 8]);
            self.pack_as_one(older)?;
            self.pack(newer)
        } else if objects.is_empty() {
            Ok(())
        } else {
            self.pack_as_one(objects)
        }
    }

    /// Git makes deltas against what a tree has under an object's name. So each path becomes one
    /// name, in a tree that is made up of the latest versions in the chain.
    fn pack_as_one(&mut self, objects: &[&'a Object]) -> Result<()> {
        let offered: BTreeMap<_, _> = objects
            .iter()
            .filter_map(|Object(_, path)| self.latest.get_key_value(path.as_deref()?))
            .map(|(path, &id)| (name_for(path), id))
            .collect();
        let (mut entries, mut contents) = (String::new(), Contents::default());
        for (name, id) in offered.into_iter().take(MOST_OFFERED) {
            let kind = match self.repo.objects().header(id) {
                Some((ObjectKind::Blob, _)) => "100644 blob",
                Some((ObjectKind::Tree, _)) => "040000 tree",
                _ => continue,
            };
            entries += &format!("{kind} {id}\t{name}\0");
            contents.bases.insert(id);
        }
        let (mut repo, mut lines) = (self.repo.clone(), String::new());
        if !entries.is_empty() {
            repo = repo.quarantined(&self.scratch.folder()?)?;
            lines = format!("-{}\n", repo.git("mktree").arg("-z").id(entries)?);
        }
        for &&Object(id, ref path) in objects {
            // An empty name would offer the made-up tree itself.
            lines += &format!("{id} {}\n", path.as_deref().map_or("commit".into(), name_for));
            contents.objects.insert(id);
        }
        let file = self.cache.keep(|file| {
            file.write_all(&format::header(repo.hash_kind()))?;
            repo.write_pack(&lines, file)
        })?;
        self.push(Link { file, contents }, objects);
        Ok(())
    }

    fn merge(&mut self, run: Range<usize>) -> Result<()> {
        let (mut blobs, mut contents) = (Vec::new(), Contents::default());
        for link in self.links.drain(run.clone()) {
            blobs.push(self.cache.blob(link.file));
            contents.bases.extend(link.contents.bases.difference(&contents.objects));
            contents.objects.extend(link.contents.objects);
        }
        let file =
            self.cache.keep(|file| Ok(format::join(self.repo.hash_kind(), &blobs, file)?))?;
        self.links.insert(run.start, Link { file, contents });
        Ok(())
    }
}

/// Git sorts by the end of a name, and takes none that is longer than a path may be.
fn name_for(path: &str) -> String {
    let end = path.char_indices().rev().take(200).last().map_or(path, |(at, _)| &path[at..]);
    format!("|{}", end.replace('/', "|"))
}

/// The newest stays apart, since an amend or a popped stash would undo its merging.
fn due_for_merging(links: &[Link]) -> Option<Range<usize>> {
    let sizes: Vec<_> = links.split_last()?.1.iter().map(|link| link.file.info.size).collect();
    (0..sizes.len()).find_map(|start| {
        let later = &sizes[start..];
        let run = later.iter().take_while(|&&size| size < SETTLED).count();
        (run > 1 && later[0] * GROWTH <= later.iter().sum()).then_some(start..start + run)
    })
}
