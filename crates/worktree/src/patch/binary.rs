//! A `literal` hunk: the content under zlib, in git's base 85.

use std::io::{self, Read, Write};

use bstr::ByteSlice;
use flate2::{Compression, bufread::ZlibDecoder, write::ZlibEncoder};

use crate::LARGE;

const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/// The first letter of a line gives its length, from 1 to 52.
const LENGTHS: &[u8; 52] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

pub(super) fn write(out: &mut Vec<u8>, content: &[u8]) -> io::Result<()> {
    out.extend(b"GIT binary patch\n");
    literal(out, content)?;
    // Readers expect a reverse hunk too. The old content would double the size for a use that
    // nobody has, and `git apply -R` checks ids, so it refuses this one.
    literal(out, &[])
}

fn literal(out: &mut Vec<u8>, content: &[u8]) -> io::Result<()> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(content)?;
    writeln!(out, "literal {}", content.len())?;
    for line in encoder.finish()?.chunks(LENGTHS.len()) {
        out.push(LENGTHS[line.len() - 1]);
        for group in line.chunks(4) {
            let number =
                u32::from_be_bytes(std::array::from_fn(|at| group.get(at).copied().unwrap_or(0)));
            out.extend(
                [4, 3, 2, 1, 0].map(|power| DIGITS[(number / 85u32.pow(power) % 85) as usize]),
            );
        }
        out.push(b'\n');
    }
    out.push(b'\n');
    Ok(())
}

/// The content of the first hunk. No file in a patch is [`LARGE`].
pub(super) fn read(hunks: &[u8]) -> Option<Vec<u8>> {
    let mut lines = hunks.lines();
    let size: u64 = lines
        .next()?
        .strip_prefix(b"literal ")?
        .to_str()
        .ok()?
        .parse()
        .ok()
        .filter(|&size| size <= LARGE)?;
    let mut values = [u8::MAX; 256];
    (0..).zip(DIGITS).for_each(|(value, &digit)| values[usize::from(digit)] = value);
    let mut compressed = Vec::new();
    for (length, groups) in lines.map_while(<[u8]>::split_first) {
        let end = compressed.len() + LENGTHS.iter().position(|letter| letter == length)? + 1;
        for group in groups.chunks(5) {
            let number = group.iter().try_fold(0u32, |number, &digit| {
                number.checked_mul(85)?.checked_add(values[usize::from(digit)].into())
            })?;
            compressed.extend(number.to_be_bytes());
        }
        compressed.truncate(end);
    }
    let mut content = vec![0; size as usize];
    ZlibDecoder::new(&compressed[..]).read_exact(&mut content).ok()?;
    Some(content)
}
