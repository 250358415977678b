//! The SASL exchange. Only PLAIN proves anything; other clients go on to put a token.

use hubcap_amqp::{Reader, Value, code, frame, write};

use super::{Context, Ending, Phase};
use crate::refusal::Refusal;

pub(super) fn offer(context: &mut Context) {
    context.out.extend(frame::SASL_HEADER);
    frame::write(&mut context.out, frame::SASL, 0, |out| {
        write::descriptor(out, code::SASL_MECHANISMS);
        write::list(out, |out| {
            write::symbol_array(out, ["MSSBCBS", "PLAIN", "ANONYMOUS", "EXTERNAL"]);
            1
        });
    });
    context.phase = Phase::SaslInit;
}

/// Answers a `sasl-init`.
pub(super) fn decide(context: &mut Context, body: &[u8]) -> Result<(), Refusal> {
    let mut reader = Reader::new(body);
    reader.descriptor()?;
    let mut fields = reader.list()?;
    let accepted = match (fields.field()?.text(), fields.field()?) {
        (Some(b"MSSBCBS" | b"ANONYMOUS" | b"EXTERNAL"), _) => true,
        (Some(b"PLAIN"), Value::Binary(response)) => sign_in(context, response).is_some(),
        _ => false,
    };
    frame::write(&mut context.out, frame::SASL, 0, |out| {
        write::descriptor(out, code::SASL_OUTCOME);
        write::list(out, |out| {
            write::ubyte(out, u8::from(!accepted));
            write::null(out);
            2
        });
    });
    context.phase = if accepted { Phase::AmqpHeader } else { Phase::Ended(Ending::Close) };
    Ok(())
}

fn sign_in(context: &mut Context, response: &[u8]) -> Option<()> {
    let (_acting_as, credentials) = str::from_utf8(response).ok()?.split_once('\0')?;
    let (key_name, key) = credentials.split_once('\0')?;
    let grant = context.namespace.credentials.lock().check_password(key_name, key)?;
    context.grants.put(grant).ok()
}
