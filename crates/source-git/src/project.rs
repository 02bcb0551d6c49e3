//! Which repository a work tree is of.

use std::io;
use std::path::Path;

use bstr::ByteSlice;
use leftoff_core::{Cancel, Digest, Project};
use leftoff_git::{Id, Repo, is_work_tree, without_secrets};

pub(crate) fn describe(root: &Path) -> Option<Project> {
    let (repo, mut project) = (Repo::open(root, &Cancel::default()).ok()?, Project::default());
    let mut remotes = repo.subsections("remote");
    remotes.sort_by_key(|name| name != "origin");
    let urls = remotes.iter().filter_map(|name| repo.setting(&format!("remote.{name}.url")));
    project.addresses = urls.map(|url| address(&url, root)).collect();
    let branch = repo.refs().ok().and_then(|refs| refs.head.branch);
    project.branch =
        branch.and_then(|it| Some(it.strip_prefix(b"refs/heads/")?.to_str_lossy().into()));
    Some(project)
}

/// One spelling for all the ways to reach a repository.
fn address(url: &str, root: &Path) -> String {
    let url = without_secrets(url);
    let url = url.strip_prefix("file://").unwrap_or(&url);
    let on_host = match url.split_once("://") {
        Some((_, rest)) => rest.split_once('/'),
        None => url.split_once(':').filter(|(host, _)| !host.contains('/')),
    };
    let whole = match on_host {
        Some((host, path)) => {
            let host = host.rsplit('@').next().and_then(|it| it.split(':').next()).unwrap_or(host);
            format!("{host}/{}", path.trim_start_matches('/')).to_lowercase()
        }
        None => root.join(url).canonicalize().unwrap_or(root.join(url)).display().to_string(),
    };
    whole.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/').into()
}

pub(crate) fn has_commit(root: &Path, hex: &str) -> bool {
    let repo = Repo::open(root, &Cancel::default()).ok();
    repo.zip(Id::from_hex(hex.as_bytes())).is_some_and(|(repo, id)| repo.objects().is_commit(id))
}

/// A blob of the repository around `path`.
pub(crate) fn recall(path: &Path, digest: Digest, most: u64) -> io::Result<Option<Vec<u8>>> {
    let root = path.ancestors().skip(1).find(|folder| is_work_tree(folder));
    let Some((root, id)) = root.zip(Id::from_digest(digest)) else { return Ok(None) };
    Ok(Repo::open(root, &Cancel::default())?.objects().small_blob(id, most))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_a_repository_has_one_address() {
        for url in [
            "https://example.com/Team/api.git",
            "https://me:secret@example.com:8443/team/api/",
            "git@example.com:team/api.git",
            "ssh://git@example.com:22/team/api",
        ] {
            assert_eq!(address(url, "/w".as_ref()), "example.com/team/api", "{url}");
        }
        for url in ["/no/such:api.git", "file:///no/such:api/.git", "./such:api"] {
            assert_eq!(address(url, "/no".as_ref()).replace("/./", "/"), "/no/such:api", "{url}");
        }
    }
}
