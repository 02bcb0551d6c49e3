//! Reading a blob of any size in constant memory, with no repository around it. gix would hold all
//! of it, and git would map all of it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use flate2::read::ZlibDecoder;
use gix::odb::pack::data::{Entry, entry::Header};
use gix::odb::pack::index;
use leftoff_core::Cancel;

use crate::error::corrupt;
use crate::{Error, Id, Objects, Result};

/// Git makes no longer chain of deltas, so a longer one is a loop.
const DEEPEST: usize = 4095;

type Inflated = BufReader<ZlibDecoder<File>>;

impl Objects {
    /// Writes a blob's content. The steps of a delta chain are unnamed files in `temporary`.
    pub fn stream(
        &self,
        id: Id,
        out: &mut dyn Write,
        temporary: &Path,
        cancel: &Cancel,
    ) -> Result<()> {
        let (base, mut deltas) = self.chain(id)?;
        let mut content: Box<dyn Read> = Box::new(base);
        while let Some((pack, offset)) = deltas.pop() {
            let mut base = tempfile::tempfile_in(temporary)?;
            copy(&mut content, &mut base, cancel)?;
            let mut result = BufWriter::new(tempfile::tempfile_in(temporary)?);
            apply_delta(inflate(&pack, offset)?, &base, &mut result, cancel)?;
            let mut result = result.into_inner().map_err(io::Error::from)?;
            result.rewind()?;
            content = Box::new(result);
        }
        Ok(copy(&mut content, out, cancel)?)
    }

    /// The whole object that `id` is made from, and where the deltas are, last to apply first.
    fn chain(&self, id: Id) -> Result<(Inflated, Vec<(PathBuf, u64)>)> {
        let (folders, hex) = (self.folders()?, id.to_string());
        let loose = |folder: &PathBuf| File::open(folder.join(&hex[..2]).join(&hex[2..])).ok();
        if let Some(file) = folders.iter().find_map(loose) {
            let mut content = BufReader::new(ZlibDecoder::new(file));
            content.skip_until(0)?;
            return Ok((content, Vec::new()));
        }
        let files = folders.iter().flat_map(|folder| fs::read_dir(folder.join("pack")));
        let (pack, index, mut offset) = files
            .flatten()
            .flatten()
            .map(|file| file.path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "idx"))
            .find_map(|path| {
                let index = index::File::at(&path, self.kind().to_gix()).ok()?;
                let offset = index.pack_offset_at_index(index.lookup(id.0)?);
                Some((path.with_extension("pack"), index, offset))
            })
            .ok_or(Error::Missing(id))?;
        let (mut file, mut deltas) = (File::open(&pack)?, Vec::new());
        while deltas.len() <= DEEPEST {
            file.seek(SeekFrom::Start(offset))?;
            let entry = Entry::from_read(&mut file, offset, id.as_bytes().len())?;
            let base = match entry.header {
                Header::OfsDelta { base_distance } => offset.checked_sub(base_distance),
                Header::RefDelta { base_id } => {
                    index.lookup(base_id).map(|at| index.pack_offset_at_index(at))
                }
                _ => return Ok((inflate(&pack, entry.data_offset)?, deltas)),
            };
            deltas.push((pack.clone(), entry.data_offset));
            offset = base.ok_or(Error::Missing(id))?;
        }
        Err(corrupt(io::Error::other(format!("the deltas of {id} form a loop"))))
    }
}

fn inflate(pack: &Path, offset: u64) -> io::Result<Inflated> {
    let mut file = File::open(pack)?;
    file.seek(SeekFrom::Start(offset))?;
    Ok(BufReader::new(ZlibDecoder::new(file)))
}

fn copy(from: &mut dyn Read, to: &mut dyn Write, cancel: &Cancel) -> io::Result<()> {
    while io::copy(&mut from.take(1 << 20), to)? > 0 {
        cancel.check()?;
    }
    Ok(())
}

fn apply_delta(
    mut delta: Inflated,
    mut base: &File,
    out: &mut dyn Write,
    cancel: &Cancel,
) -> io::Result<()> {
    fn byte(delta: &mut Inflated) -> io::Result<u8> {
        let mut byte = [0];
        delta.read_exact(&mut byte).map(|()| byte[0])
    }
    // The sizes of the base and the result.
    for _ in 0..2 {
        while byte(&mut delta)? & 0x80 != 0 {}
    }
    while !delta.fill_buf()?.is_empty() {
        cancel.check()?;
        let instruction = byte(&mut delta)?;
        if instruction & 0x80 == 0 {
            io::copy(&mut delta.by_ref().take(instruction.into()), out)?;
            continue;
        }
        // Each bit says that one byte follows: four of the offset, then three of the length.
        let mut fields = 0;
        for bit in (0..7).filter(|bit| instruction >> bit & 1 != 0) {
            fields |= u64::from(byte(&mut delta)?) << (8 * bit);
        }
        base.seek(SeekFrom::Start(fields & 0xffff_ffff))?;
        io::copy(&mut base.take(if fields >> 32 == 0 { 0x10000 } else { fields >> 32 }), out)?;
    }
    Ok(())
}
