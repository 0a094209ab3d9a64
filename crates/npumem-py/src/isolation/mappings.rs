//! A fork keeps shared mappings shared, so a write to a mapped file or to a shared tensor would reach the caller.

#![allow(unsafe_code, reason = "it replaces the process's own mappings")]

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ptr::NonNull;

use nix::sys::mman::{MRemapFlags, MapFlags, ProtFlags, mmap, mmap_anonymous, mremap};
use procfs_core::FromRead;
use procfs_core::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps};

const WRITABLE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// Only a process with one thread may call it, as one is right after a fork.
pub(super) fn make_private() -> io::Result<()> {
    let maps = MemoryMaps::from_file("/proc/self/maps").map_err(io::Error::other)?;
    let shared = MMPermissions::SHARED | MMPermissions::WRITE | MMPermissions::READ;
    for map in maps.iter().filter(|map| map.perms.contains(shared)) {
        match &map.pathname {
            MMapPath::Path(path) if path.is_file() => map_again(map, &File::open(path)?)?,
            // A device's registers are not ours to copy, and no dry run uses them.
            MMapPath::Path(path) if path.exists() => {}
            // Shared memory, and files that have lost their name.
            MMapPath::Path(path) if path.is_absolute() => copy(map)?,
            MMapPath::Vsys(_) => copy(map)?,
            _ => {}
        }
    }
    Ok(())
}

fn place(map: &MemoryMap) -> (NonZeroUsize, NonZeroUsize) {
    let (start, end) = map.address;
    let positive = |number: u64| NonZeroUsize::new(number as usize).expect("a mapping has bytes");
    (positive(start), positive(end - start))
}

fn map_again(map: &MemoryMap, file: &File) -> io::Result<()> {
    let (start, length) = place(map);
    let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED | MapFlags::MAP_NORESERVE;
    // SAFETY: the same bytes of the same file take the same addresses, and no other thread uses them meanwhile.
    unsafe { mmap(Some(start), length, WRITABLE, flags, file, map.offset as _) }?;
    Ok(())
}

fn copy(map: &MemoryMap) -> io::Result<()> {
    let (start, length) = place(map);
    let shared = NonNull::without_provenance(start);
    let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
    // SAFETY: the new mapping is ours alone, and as long as the old one, which is readable. Once it holds the same
    // bytes it takes the old one's addresses, and no other thread uses them meanwhile.
    unsafe {
        let private = mmap_anonymous(None, length, WRITABLE, flags)?;
        let source = std::ptr::with_exposed_provenance::<u8>(start.get());
        source.copy_to_nonoverlapping(private.as_ptr().cast(), length.get());
        let in_place = MRemapFlags::MREMAP_MAYMOVE | MRemapFlags::MREMAP_FIXED;
        mremap(private, length.get(), length.get(), in_place, Some(shared))?;
    }
    Ok(())
}
