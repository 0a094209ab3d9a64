//! A new root in which each folder shows the real one, under a layer that takes the writes.
//!
//! Whatever lies in that root is an overlay, a read-only view or the kernel's own, so no write can reach a real file.

use std::collections::BTreeSet;
use std::env;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::statvfs::statvfs;
use nix::unistd::{chroot, getegid, geteuid};
use procfs_core::FromRead;
use procfs_core::process::MountInfos;

const NONE: Option<&str> = None;
/// They hold no files of the user's, except where something else is mounted in them.
const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];

pub(super) fn cover_all(scratch: &Path) -> io::Result<()> {
    let folder = env::current_dir()?;
    let mounts = MountInfos::from_file("/proc/self/mountinfo").map_err(io::Error::other)?;
    // To look into an automatic mount would mount it.
    let mounts = mounts.into_iter().filter(|mount| mount.fs_type != "autofs");
    let mut tops: BTreeSet<PathBuf> = mounts.map(|mount| unescaped(&mount.mount_point)).collect();
    tops.retain(|top| !KERNEL_FOLDERS.iter().any(|kernel| top.starts_with(kernel)));
    // An ordinary user's overlay cannot copy other people's folders on the way to a file.
    let is_mine = |path: &&Path| fs::metadata(path).is_ok_and(|it| it.uid() == geteuid().as_raw());
    tops.extend(
        folder
            .ancestors()
            .take_while(is_mine)
            .last()
            .map(Path::to_owned),
    );

    let options = enter_namespace()?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
    mount(
        Some("tmpfs"),
        scratch,
        Some("tmpfs"),
        MsFlags::empty(),
        NONE,
    )?;
    tops.insert(scratch.into());
    let mut root = Root {
        scratch,
        tops,
        options,
        overlays: 0,
    };
    fs::create_dir(root.inside(Path::new("/")))?;
    root.cover(Path::new("/"))?;
    for kernel in KERNEL_FOLDERS.map(Path::new) {
        bind(kernel, &root.inside(kernel), MsFlags::MS_REC)?;
    }
    root.cover(Path::new("/dev/shm"))?;
    if root.overlays == 0 {
        return Err(io::Error::other("the kernel has no overlays for this user"));
    }
    chroot(&root.inside(Path::new("/")))?;
    env::set_current_dir(folder)
}

/// The table of mounts writes a space as `\040`.
fn unescaped(path: &Path) -> PathBuf {
    path.to_str()
        .map_or_else(|| path.into(), |text| text.replace("\\040", " ").into())
}

/// Returns the options for an overlay that this user may have.
fn enter_namespace() -> io::Result<&'static str> {
    if unshare(CloneFlags::CLONE_NEWNS).is_ok() {
        return Ok("redirect_dir=on");
    }
    let (user, group) = (geteuid(), getegid());
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    Ok("userxattr")
}

fn bind(source: &Path, target: &Path, flags: MsFlags) -> io::Result<()> {
    Ok(mount(
        Some(source),
        target,
        NONE,
        MsFlags::MS_BIND | flags,
        NONE,
    )?)
}

fn show_read_only(source: &Path, target: &Path) -> io::Result<()> {
    bind(source, target, MsFlags::empty())?;
    // A user may not lift the restrictions that a mount has. Both sets of flags number these alike.
    let kept = MsFlags::from_bits_truncate(statvfs(source)?.flags().bits())
        & (MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC);
    bind(
        source,
        target,
        MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY | kept,
    )
}

struct Root<'a> {
    scratch: &'a Path,
    /// Where an overlay must begin, as one shows only a single mount.
    tops: BTreeSet<PathBuf>,
    options: &'static str,
    overlays: usize,
}

impl Root<'_> {
    fn inside(&self, path: &Path) -> PathBuf {
        let below_root = path.strip_prefix("/").unwrap_or(path);
        self.scratch.join("root").join(below_root)
    }

    /// The nearest tops below `path`.
    fn tops_below(&self, path: &Path) -> Vec<PathBuf> {
        let mut nearest: Vec<PathBuf> = Vec::new();
        for top in self
            .tops
            .iter()
            .filter(|top| top.starts_with(path) && *top != path)
        {
            if nearest.last().is_none_or(|last| !top.starts_with(last)) {
                nearest.push(top.clone());
            }
        }
        nearest
    }

    fn cover(&mut self, path: &Path) -> io::Result<()> {
        let target = self.inside(path);
        // What this user cannot see needs no cover.
        if path == self.scratch || !target.exists() || !path.exists() {
            return Ok(());
        }
        let below = self.tops_below(path);
        if path.is_dir() && self.overlay(path, &target).is_ok() {
            below.iter().try_for_each(|top| self.cover(top))
        } else if below.is_empty() {
            show_read_only(path, &target)
        } else {
            self.cover_entries(path, &target)
        }
    }

    fn overlay(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        let layer = self.scratch.join(self.overlays.to_string());
        fs::create_dir_all(layer.join("upper"))?;
        fs::create_dir_all(layer.join("work"))?;
        // Named by their descriptors, as a path may hold the characters that separate options.
        let folders = [path, &layer.join("upper"), &layer.join("work")].map(File::open);
        let mut options = self.options.to_owned();
        for (name, folder) in ["lowerdir", "upperdir", "workdir"].iter().zip(&folders) {
            let folder = folder.as_ref().map_err(|error| error.kind())?;
            options += &format!(",{name}=/proc/self/fd/{}", folder.as_raw_fd());
        }
        mount(
            Some("overlay"),
            target,
            Some("overlay"),
            MsFlags::empty(),
            Some(&*options),
        )?;
        self.overlays += 1;
        Ok(())
    }

    /// An ordinary user may not overlay a folder that has mounts in it, so it is made anew from its entries.
    fn cover_entries(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        mount(Some("tmpfs"), target, Some("tmpfs"), MsFlags::empty(), NONE)?;
        for entry in path.read_dir().into_iter().flatten().flatten() {
            let path = entry.path();
            let target = self.inside(&path);
            if let Ok(link) = fs::read_link(&path) {
                symlink(link, target)?;
                continue;
            }
            if path.is_dir() {
                fs::create_dir(target)?;
            } else {
                File::create(target)?;
            }
            if !KERNEL_FOLDERS
                .iter()
                .any(|kernel| path == Path::new(kernel))
            {
                self.cover(&path)?;
            }
        }
        Ok(())
    }
}
