//! An Avro container file, which carries its own schema.

use std::rc::Rc;

use hubcap_json::write;

use super::datum::{Problem, Reader, check_count};
use super::schema::Schema;
use crate::unpack::{Codec, Failure, MAX_BYTES};

const SYNC_BYTES: usize = 16;

/// Appends an array of the records in `file`, which follows the magic bytes.
pub fn decode(
    out: &mut Vec<u8>,
    file: &[u8],
    parse: impl FnOnce(&[u8]) -> Result<Rc<Schema>, String>,
) -> Result<(), String> {
    let damaged = |_| "the body is an Avro container that is cut short or damaged".to_owned();
    let (mut file, mut schema, mut codec) = (Reader(file), b"".as_slice(), b"null".as_slice());
    let header = file.each_item(|entry| {
        match (entry.bytes()?, entry.bytes()?) {
            (b"avro.schema", text) => schema = text,
            (b"avro.codec", name) => codec = name,
            _ => {}
        }
        Ok(())
    });
    let sync = header.and_then(|()| file.take(SYNC_BYTES)).map_err(damaged)?;
    let (schema, mut unpacked, mut room) = (parse(schema)?, Vec::new(), MAX_BYTES);
    out.push(b'[');
    while !file.0.is_empty() {
        let (count, block) = next_block(&mut file, sync).map_err(damaged)?;
        let mut records = Reader(unpack(&mut unpacked, codec, block, room)?);
        room = room.saturating_sub(records.0.len());
        for _ in 0..check_count(count).map_err(Problem::describe)? {
            records.write(out, &schema).map_err(Problem::describe)?;
            out.push(b',');
        }
        if !records.0.is_empty() {
            return Err(Problem::Misfit("a block is longer than its records").describe());
        }
    }
    write::close(out, b']');
    Ok(())
}

fn next_block<'a>(file: &mut Reader<'a>, sync: &[u8]) -> Result<(u64, &'a [u8]), Problem> {
    let (count, block) = (u64::try_from(file.long()?).ok(), file.bytes()?);
    let is_synced = file.take(SYNC_BYTES)? == sync;
    Ok((count.filter(|_| is_synced).ok_or(Problem::Misfit("a block has no marker"))?, block))
}

fn unpack<'a>(out: &'a mut Vec<u8>, codec: &[u8], block: &'a [u8], room: usize) -> Result<&'a [u8], String> {
    let name = String::from_utf8_lossy(codec);
    let unpacked = match codec {
        b"null" => return Ok(block),
        // Some writers leave part of zlib's trailer after the stream.
        b"deflate" => Codec::Deflate.unpack(out, block, room).map(drop),
        b"zstandard" => Codec::Zstd.unpack(out, block, room).map(drop),
        b"snappy" => unsnap(out, block, room),
        _ => {
            return Err(format!(
                "the Avro container's codec is not null, deflate, snappy or zstandard: {name:.40}"
            ));
        }
    };
    unpacked.map_err(|failure| failure.describe(&name))?;
    Ok(out)
}

fn unsnap(out: &mut Vec<u8>, block: &[u8], room: usize) -> Result<(), Failure> {
    let damaged = |problem: &str| Failure::Damaged(std::io::Error::other(problem));
    let (packed, sum) = block.split_last_chunk().ok_or_else(|| damaged("it has no checksum"))?;
    if snap::raw::decompress_len(packed).map_err(std::io::Error::from)? > room {
        return Err(Failure::TooLarge);
    }
    *out = snap::raw::Decoder::new().decompress_vec(packed).map_err(std::io::Error::from)?;
    let mut crc = flate2::Crc::new();
    crc.update(out);
    if crc.sum() == u32::from_be_bytes(*sum) { Ok(()) } else { Err(damaged("its checksum is wrong")) }
}
