//! Whether a folder's files stay on this machine.

use std::path::{Component, Path, PathBuf};

use rustix::fs::{StatFs, statfs};
use rustix::io::Errno;

/// Whether the absolute `folder` is, or would be made, on a network or FUSE mount. A mount that
/// gives no answer counts as one.
pub(crate) fn is_remote(folder: &Path) -> bool {
    let real = resolved(folder);
    let mut answers = real.ancestors().map(statfs);
    let nearest = answers.find(|answer| !matches!(answer, Err(Errno::NOENT | Errno::NOTDIR)));
    nearest.and_then(Result::ok).is_none_or(|mount| is_remote_kind(&mount))
}

/// Where the path will lead once its missing folders are made.
fn resolved(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut real, part| {
        match part {
            Component::ParentDir => _ = real.pop(),
            name => real.push(name),
        }
        if real.is_symlink() { real.canonicalize().unwrap_or(real) } else { real }
    })
}

#[cfg(target_os = "linux")]
fn is_remote_kind(mount: &StatFs) -> bool {
    const REMOTE: &[u32] = &[
        0x6573_5546, // FUSE and virtiofs
        0x0000_6969, // NFS
        0x0000_517b, // SMB
        0xfe53_4d42, // SMB 2 and 3
        0xff53_4d42, // CIFS
        0x0102_1997, // 9P
        0x00c3_6400, // Ceph
        0x5346_414f, // OpenAFS
        0x6b41_4653, // kAFS
        0x7375_7245, // Coda
        0x0bd0_0bd0, // Lustre
        0x4750_4653, // GPFS
        0x1983_0326, // BeeGFS
        0x2003_0528, // OrangeFS
        0xaad7_aaea, // PanFS
        0x0116_1970, // GFS2
        0x7461_636f, // OCFS2
        0x786f_4256, // VirtualBox's shared folders
        0xbacb_acbc, // VMware's
        0x7c7c_6673, // Parallels'
    ];
    REMOTE.contains(&(mount.f_type as u32))
}

#[cfg(not(target_os = "linux"))]
fn is_remote_kind(mount: &StatFs) -> bool {
    let kind = mount.f_fstypename.map(|letter| letter as u8);
    // A FUSE mount can call itself local.
    mount.f_flags & libc::MNT_LOCAL as u32 == 0 || kind.windows(4).any(|word| word == b"fuse")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_is_yet_to_be_made_is_judged_where_it_will_be() {
        let top = tempfile::tempdir().unwrap();
        let top = top.path().canonicalize().unwrap();
        std::fs::create_dir_all(top.join("far/deep")).unwrap();
        std::os::unix::fs::symlink("far/deep", top.join("link")).unwrap();
        assert_eq!(resolved(&top.join("new/../link/../store")), top.join("far/store"));
        assert!(!is_remote(&top.join("link/new/store")));
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn nfs_and_fuse_are_remote() {
        let mut mount = statfs("/").unwrap();
        for (kind, wanted) in [(0x6969, true), (0x6573_5546, true), (0xef53, false)] {
            mount.f_type = kind;
            assert_eq!(is_remote_kind(&mount), wanted, "{kind:x}");
        }
    }
}
