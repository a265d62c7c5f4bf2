//! Spark's compression codecs. The libraries decode the blocks of lz4, snappy and lzf, but not the framing that
//! their Java counterparts put around them.

use std::io::{self, BufRead, BufReader, Cursor, Read};

const BUFFER: usize = 256 << 10;
/// Spark's own blocks have 32 KiB.
const LARGEST_BLOCK: usize = 64 << 20;
const SNAPPY_HEADER: &[u8] = b"\x82SNAPPY\0";

/// By the first bytes, since people rename logs.
pub fn decode<'a>(input: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let mut input = BufReader::with_capacity(BUFFER, input);
    let next_block = match input.fill_buf()? {
        [0x28, 0xb5, 0x2f, 0xfd, ..] => return Ok(buffered(zstd::Decoder::with_buffer(input)?)),
        [0x1f, 0x8b, ..] => return Ok(buffered(flate2::bufread::MultiGzDecoder::new(input))),
        [b'L', b'Z', b'4', b'B', ..] => lz4_block,
        [0x82, b'S', b'N', b'A', ..] => snappy_block,
        [b'Z', b'V', 0 | 1, ..] => lzf_block,
        _ => return Ok(Box::new(input)),
    };
    Ok(buffered(Blocks { input, next_block, block: Cursor::default() }))
}

fn buffered<'a>(input: impl Read + 'a) -> Box<dyn BufRead + 'a> {
    Box::new(BufReader::with_capacity(BUFFER, input))
}

struct Blocks<R> {
    input: R,
    next_block: fn(&mut dyn Read) -> io::Result<Vec<u8>>,
    block: Cursor<Vec<u8>>,
}

impl<R: BufRead> Read for Blocks<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.block.fill_buf()?.is_empty() && !self.input.fill_buf()?.is_empty() {
            self.block = Cursor::new((self.next_block)(&mut self.input)?);
        }
        self.block.read(into)
    }
}

fn damaged(error: impl ToString) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        format!("a compressed block is damaged: {}", error.to_string()),
    )
}

fn bytes<const N: usize>(input: &mut dyn Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn checked(length: usize) -> io::Result<usize> {
    if length <= LARGEST_BLOCK { Ok(length) } else { Err(damaged("it is far too large")) }
}

fn body(input: &mut dyn Read, length: usize) -> io::Result<Vec<u8>> {
    let mut body = vec![0; checked(length)?];
    input.read_exact(&mut body).map(|()| body)
}

fn lz4_block(input: &mut dyn Read) -> io::Result<Vec<u8>> {
    let (magic, [method]) = (bytes::<8>(input)?, bytes(input)?);
    let [packed, unpacked, _checksum] =
        [bytes(input)?, bytes(input)?, bytes(input)?].map(|n| u32::from_le_bytes(n) as usize);
    match (&magic, method & 0xf0) {
        (b"LZ4Block", 0x10) => body(input, packed),
        (b"LZ4Block", 0x20) => {
            lz4_flex::block::decompress(&body(input, packed)?, checked(unpacked)?).map_err(damaged)
        }
        _ => Err(damaged("it has no lz4 header")),
    }
}

fn snappy_block(input: &mut dyn Read) -> io::Result<Vec<u8>> {
    let length = bytes(input)?;
    if SNAPPY_HEADER.starts_with(&length) {
        return bytes::<12>(input).map(|_| Vec::new());
    }
    let packed = body(input, u32::from_be_bytes(length) as usize)?;
    checked(snap::raw::decompress_len(&packed).map_err(damaged)?)?;
    snap::raw::Decoder::new().decompress_vec(&packed).map_err(damaged)
}

fn lzf_block(input: &mut dyn Read) -> io::Result<Vec<u8>> {
    let (header, length) = (bytes(input)?, u16::from_be_bytes(bytes(input)?).into());
    match &header {
        b"ZV\0" => body(input, length),
        b"ZV\x01" => {
            let unpacked = u16::from_be_bytes(bytes(input)?).into();
            lzf::decompress(&body(input, length)?, unpacked).map_err(damaged)
        }
        _ => Err(damaged("it has no lzf header")),
    }
}
