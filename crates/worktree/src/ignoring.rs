//! Whether single paths are ignored, without a scan.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use leftoff_core::{Cancel, Operation, open_regular};
use leftoff_git::{IgnoreRules, Repo, is_work_tree};

use crate::relative;

const FILE: &str = ".gitignore";

/// The ignore rules of a workspace. It knows nothing of what is tracked.
pub struct Ignoring {
    root: PathBuf,
    /// The rules to take in place of those on disk, by folder. With these, no others count.
    given: Option<HashMap<PathBuf, Vec<u8>>>,
    folders: Mutex<HashMap<PathBuf, Arc<Rules>>>,
}

struct Rules {
    own: IgnoreRules,
    /// At a tree's root, the rules that come from no `.gitignore`.
    of_tree: Option<IgnoreRules>,
}

impl Ignoring {
    /// The rules that are on disk now.
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), given: None, folders: Mutex::default() }
    }

    /// Only the rules that these operations write, under the `further` ones of some folders.
    pub fn written_by(
        root: &Path,
        operations: &[Operation],
        further: Vec<(PathBuf, Vec<u8>)>,
    ) -> io::Result<Self> {
        let mut given = HashMap::from_iter(further);
        for Operation { path, wanted, .. } in operations.iter().filter(|it| it.path.ends_with(FILE))
        {
            if let Some(((_, content), folder)) = wanted.as_ref().zip(path.parent()) {
                let text: &mut Vec<_> = given.entry(folder.to_owned()).or_default();
                text.push(b'\n');
                content.write_to(text)?;
            }
        }
        Ok(Self { given: Some(given), ..Self::new(root) })
    }

    /// Whether a scan would pass over an untracked file or folder, as it is ignored or outside.
    pub fn hides(&self, file: &Path) -> bool {
        if !file.starts_with(&self.root) {
            return true;
        }
        let mut levels = Vec::new();
        for folder in file.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.root)) {
            let (_, rules) = levels.push_mut((folder, self.rules(folder)));
            if rules.of_tree.is_some() {
                break;
            }
        }
        let is_ignored = |(up, path): (usize, &Path)| {
            let is_folder = up > 0 || file.symlink_metadata().is_ok_and(|found| found.is_dir());
            let verdict =
                |folder, rules: &IgnoreRules| rules.verdict(relative(folder, path)?, is_folder);
            let own = levels[up..].iter().find_map(|(folder, rules)| verdict(folder, &rules.own));
            let of_tree =
                || levels.last().and_then(|(root, rules)| verdict(root, rules.of_tree.as_ref()?));
            own.or_else(of_tree) == Some(true)
        };
        file.ancestors().take(levels.len()).enumerate().any(is_ignored)
    }

    fn rules(&self, folder: &Path) -> Arc<Rules> {
        let mut folders = self.folders.lock().unwrap_or_else(PoisonError::into_inner);
        folders.entry(folder.to_owned()).or_insert_with(|| self.read(folder).into()).clone()
    }

    fn read(&self, folder: &Path) -> Rules {
        if let Some(given) = &self.given {
            let own = IgnoreRules::default().nested(given.get(folder).map_or(&[], |text| text));
            return Rules { own, of_tree: None };
        }
        let of_tree = (folder == self.root || is_work_tree(folder)).then(|| {
            let repo = Repo::open(folder, &Cancel::default());
            repo.map_or_else(|_| IgnoreRules::global(), |repo| repo.ignore_rules())
        });
        let file = folder.join(FILE);
        let text = open_regular(&file).and_then(|_| fs::read(file)).unwrap_or_default();
        Rules { own: of_tree.clone().unwrap_or_default().nested(&text), of_tree }
    }
}
