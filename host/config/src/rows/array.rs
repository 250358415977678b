//! Cuts a JSON array into its elements as it arrives. The elements are not checked.

use std::io::BufRead;

use hubcap_json as json;

use super::{MAX_ROW_BYTES, TOO_LONG, Visit, unreadable};

/// Visits each element, by its number.
pub fn read_array(input: impl BufRead, visit: &mut Visit<'_>) -> Result<(), String> {
    let (mut bytes, mut element, mut number) = (input.bytes(), Vec::new(), 1);
    let (mut depth, mut in_string, mut is_escaped) = (0_usize, false, false);
    bytes.find(|byte| matches!(byte, Ok(b'[') | Err(_))).transpose().map_err(unreadable)?;
    loop {
        let byte = bytes
            .next()
            .ok_or_else(|| format!("the array is cut short in element {number}"))?
            .map_err(unreadable)?;
        match byte {
            _ if in_string => {
                (in_string, is_escaped) = (is_escaped || byte != b'"', !is_escaped && byte == b'\\')
            }
            b'"' => in_string = true,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth > 0 => depth -= 1,
            b',' | b']' if depth == 0 => {
                if !json::trim(&element).is_empty() {
                    visit(number, Ok(json::trim(&element)))?;
                    number += 1;
                }
                if byte == b']' {
                    break;
                }
                element.clear();
                continue;
            }
            _ => {}
        }
        if element.len() >= MAX_ROW_BYTES {
            return Err(format!("element {number} {TOO_LONG}"));
        }
        element.push(byte);
    }
    match bytes
        .find(|byte| !byte.as_ref().is_ok_and(u8::is_ascii_whitespace))
        .transpose()
        .map_err(unreadable)?
    {
        Some(_) => Err("there is more after the end of the array".into()),
        None => Ok(()),
    }
}
