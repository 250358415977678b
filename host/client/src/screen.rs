//! Checks what the library is about to decode. Its decoder recurses without limit, so a deeply
//! nested value from a peer would overflow the stack and end the process.

use std::collections::HashMap;

use hubcap_amqp::frame::{Frame, Transfer};
use hubcap_amqp::{Malformed, Reader, Value, code};

const DEEPEST: u8 = 16;
const LARGEST_REPLIES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Screen {
    /// Replies whose last frame has not come, by channel and handle.
    partial: HashMap<(u16, u32), Vec<u8>>,
}

impl Screen {
    pub fn check(&mut self, frame: Frame<'_>) -> Result<(), Malformed> {
        let mut body = Reader::new(frame.body);
        check_value(body.read()?, DEEPEST)?;
        let mut performative = Reader::new(frame.body);
        if performative.descriptor()? != code::TRANSFER {
            return Ok(());
        }
        let transfer = Transfer::read(&mut performative)?;
        let mut reply = self.partial.remove(&(frame.channel, transfer.handle)).unwrap_or_default();
        reply.extend_from_slice(body.rest());
        if reply.len() + self.partial.values().map(Vec::len).sum::<usize>() > LARGEST_REPLIES {
            return Err(Malformed("a reply is too large"));
        }
        match transfer {
            Transfer { aborted: true, .. } => {}
            Transfer { more: true, .. } => drop(self.partial.insert((frame.channel, transfer.handle), reply)),
            _ => check_all(Reader::new(&reply), DEEPEST)?,
        }
        Ok(())
    }
}

fn check_all(mut values: Reader<'_>, depth: u8) -> Result<(), Malformed> {
    while !values.rest().is_empty() {
        check_value(values.read()?, depth)?;
    }
    Ok(())
}

fn check_value(value: Value<'_>, depth: u8) -> Result<(), Malformed> {
    let depth = depth.checked_sub(1).ok_or(Malformed("values are nested too deeply"))?;
    match value {
        Value::List(mut items) | Value::Map(mut items) => {
            items.try_for_each(|item| check_value(item?, depth))
        }
        Value::Array(mut elements) => elements.try_for_each(|element| check_value(element?, depth)),
        Value::Described(parts) => check_all(parts, depth),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_deep_nesting_spread_over_frames() {
        let transfer = |more: u8, payload: &[u8]| {
            [&[0, 0x53, 0x14, 0xc0, 7, 6, 0x43, 0x43, 0x40, 0x43, 0x41, more], payload].concat()
        };
        let mut screen = Screen::default();
        let mut check = |body: Vec<u8>| screen.check(Frame { kind: 0, channel: 0, body: &body });
        assert_eq!(check(transfer(0x42, &[0, 0x53, 0x77, 0x40])), Ok(()));
        let hidden_in_an_empty_list = [0, 0x53, 0x73, 0xc0, 5, 0, 0, 0x53, 0x77, 0x40];
        assert!(check(transfer(0x42, &hidden_in_an_empty_list)).is_err());
        assert!(hubcap_amqp::message::check_header(&hidden_in_an_empty_list).is_err());
        assert_eq!(check(transfer(0x41, &[0, 0x53, 0x77].repeat(2000))), Ok(()));
        assert_eq!(check(transfer(0x42, &[0x40])), Err(Malformed("values are nested too deeply")));
    }
}
