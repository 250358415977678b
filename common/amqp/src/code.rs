//! Descriptor codes of the AMQP types that Hubcap reads or writes by hand.

use crate::Value;

macro_rules! descriptors {
    ($($name:ident = $code:literal, $symbol:literal;)*) => {
        $(#[doc = concat!("`", $symbol, "`")] pub const $name: u64 = $code;)*

        /// The code for a descriptor that a peer spelled as a symbol.
        fn of_symbol(symbol: &[u8]) -> u64 {
            $(if symbol == $symbol.as_bytes() { return $name; })*
            UNKNOWN
        }
    };
}

/// The code for a descriptor, however it is spelled.
pub fn of(descriptor: Value<'_>) -> u64 {
    match descriptor {
        Value::Unsigned(number) => number,
        Value::Symbol(symbol) => of_symbol(symbol),
        _ => UNKNOWN,
    }
}

/// Stands for any descriptor that has no code here.
pub const UNKNOWN: u64 = u64::MAX;

/// The `message-format` of an Event Hubs batch: one `data` section per encoded message.
pub const BATCH_FORMAT: u32 = 0x8001_3700;

descriptors! {
    OPEN = 0x10, "amqp:open:list";
    BEGIN = 0x11, "amqp:begin:list";
    ATTACH = 0x12, "amqp:attach:list";
    FLOW = 0x13, "amqp:flow:list";
    TRANSFER = 0x14, "amqp:transfer:list";
    DISPOSITION = 0x15, "amqp:disposition:list";
    DETACH = 0x16, "amqp:detach:list";
    END = 0x17, "amqp:end:list";
    CLOSE = 0x18, "amqp:close:list";
    ERROR = 0x1d, "amqp:error:list";
    ACCEPTED = 0x24, "amqp:accepted:list";
    REJECTED = 0x25, "amqp:rejected:list";
    RELEASED = 0x26, "amqp:released:list";
    MODIFIED = 0x27, "amqp:modified:list";
    SOURCE = 0x28, "amqp:source:list";
    TARGET = 0x29, "amqp:target:list";
    SASL_MECHANISMS = 0x40, "amqp:sasl-mechanisms:list";
    SASL_INIT = 0x41, "amqp:sasl-init:list";
    SASL_OUTCOME = 0x44, "amqp:sasl-outcome:list";
    HEADER = 0x70, "amqp:header:list";
    DELIVERY_ANNOTATIONS = 0x71, "amqp:delivery-annotations:map";
    MESSAGE_ANNOTATIONS = 0x72, "amqp:message-annotations:map";
    PROPERTIES = 0x73, "amqp:properties:list";
    APPLICATION_PROPERTIES = 0x74, "amqp:application-properties:map";
    DATA = 0x75, "amqp:data:binary";
    SEQUENCE = 0x76, "amqp:amqp-sequence:list";
    VALUE = 0x77, "amqp:amqp-value:*";
    FOOTER = 0x78, "amqp:footer:map";
}
