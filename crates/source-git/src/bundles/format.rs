//! The bytes of a bundle: lines of text, an empty line, and a pack. A pack is a count of objects,
//! an entry for each, and a checksum.

use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom, Write};

use bstr::{BStr, ByteSlice};
use leftoff_core::Blob;
use leftoff_git::{HashKind, Id};

const PACK: &[u8; 8] = b"PACK\0\0\0\x02";
const BEFORE_ENTRIES: usize = PACK.len() + 4;

fn header_with(kind: HashKind, lines: &[u8]) -> Vec<u8> {
    [b"# v3 git bundle\n@object-format=", kind.name().as_bytes(), b"\n", lines, b"\n"].concat()
}

/// What comes before the pack in each bundle of a chain.
pub(crate) fn header(kind: HashKind) -> Vec<u8> {
    header_with(kind, b"")
}

/// Reads the pack of any bundle.
pub(crate) fn pack_of(bundle: &Blob) -> io::Result<impl Read + Send> {
    let mut pack = BufReader::new(bundle.open()?);
    while pack.skip_until(b'\n')? > 1 {}
    Ok(pack)
}

/// Reads a pack up to its entries, and gives their number.
pub(crate) fn count(mut pack: impl Read) -> io::Result<usize> {
    let mut start = [0; BEFORE_ENTRIES];
    pack.read_exact(&mut start)?;
    let [.., a, b, c, d] = start;
    Ok(u32::from_be_bytes([a, b, c, d]) as usize)
}

/// Where the entries end in the pack of a chain's bundle.
pub(crate) fn end_of_entries(kind: HashKind, bundle: &Blob) -> u64 {
    bundle.size().saturating_sub((header(kind).len() + kind.null().as_bytes().len()) as u64)
}

/// Writes one bundle with the entries of all these, which share no object. A delta finds its base
/// by id or by distance, so the entries need no change.
pub(super) fn join(
    kind: HashKind,
    bundles: &[Blob],
    out: &mut (impl Read + Write + Seek),
) -> io::Result<()> {
    write(kind, &header(kind), bundles, out)
}

/// A bundle with no objects, from which stock git can fetch these refs once it has the chain.
pub(crate) fn naming<'a>(
    kind: HashKind,
    prerequisites: &[Id],
    refs: impl Iterator<Item = (Id, &'a BStr)>,
) -> io::Result<Blob> {
    let prerequisites = prerequisites.iter().map(|id| format!("-{id}\n").into_bytes());
    let refs =
        refs.map(|(id, name)| [format!("{id} ").as_bytes(), name.as_bytes(), b"\n"].concat());
    let lines: Vec<_> = prerequisites.chain(refs).flatten().collect();
    let mut bundle = Cursor::new(Vec::new());
    write(kind, &header_with(kind, &lines), &[], &mut bundle)?;
    Ok(Blob::from_bytes(bundle.into_inner()))
}

fn write(
    kind: HashKind,
    header: &[u8],
    bundles: &[Blob],
    out: &mut (impl Read + Write + Seek),
) -> io::Result<()> {
    let total = bundles.iter().map(|bundle| count(pack_of(bundle)?)).sum::<io::Result<usize>>()?;
    let total = u32::try_from(total).map_err(io::Error::other)?;
    out.write_all(&[header, PACK, &total.to_be_bytes()].concat())?;
    for bundle in bundles {
        let mut pack = pack_of(bundle)?;
        let mut entries = pack.by_ref().take(end_of_entries(kind, bundle));
        count(&mut entries)?;
        io::copy(&mut entries, out)?;
        // A blob is checked when its last byte is read.
        io::copy(&mut pack, &mut io::sink())?;
    }
    out.seek(SeekFrom::Start(header.len() as u64))?;
    let checksum = kind.hash(&mut *out)?;
    out.write_all(checksum.as_bytes())
}
