//! Moves the lists that have an element for each event across the boundary in one pass.
//!
//! Wasmtime's generated code looks up the type and the memory again for every field. These types write and read the
//! same canonical ABI directly. Wasmtime still checks each against the component's own types.

use std::mem::MaybeUninit;

use wasmtime::component::__internal::{
    CanonicalAbiInfo, InstanceType, InterfaceType, LiftContext, LowerContext,
};
use wasmtime::component::{ComponentType, Lift, Linker, Lower, Resource, WasmList};
use wasmtime::{AsContextMut, Result, ValRaw, bail, format_err};

use crate::Label;
use crate::amqp::OutgoingEvent;
use crate::consuming::{self, BodyFormat, Event, ShapedRecord, Verdict};
use crate::sending::{self, CallForm};
use crate::types::{Error, Rejection, Source, Span};

/// A record whose layout is spelled out here, as the host writes it.
#[derive(Clone, Copy, Debug)]
pub struct Packed<T>(pub T);

/// A list of such records, as the host reads it.
struct PackedList<T>(Vec<T>);

/// [`sending::Calls`], packed.
#[derive(Clone, Debug, ComponentType, Lower)]
#[component(record)]
#[allow(missing_docs, reason = "the WIT describes each")]
pub struct Calls {
    pub form: CallForm,
    pub data: Vec<u8>,
    pub spans: Vec<Packed<Span>>,
    #[component(name = "text-parameters")]
    pub text_parameters: Vec<(String, String)>,
}

#[derive(ComponentType, Lift)]
#[component(record)]
struct Selection {
    records: PackedList<ShapedRecord>,
    rendered: PackedList<Span>,
}

#[derive(ComponentType, Lift)]
#[component(record)]
struct Shaped {
    verdicts: Vec<Verdict>,
    rejections: Vec<Rejection>,
    data: Vec<u8>,
    records: PackedList<ShapedRecord>,
    selections: Vec<Selection>,
    repaired: u32,
    untimed: u32,
}

/// Calls `sending.send`.
pub async fn send(
    guest: &sending::Guest,
    mut store: impl AsContextMut<Data: Send>,
    function: &str,
    calls: &Calls,
) -> Result<Result<Vec<Rejection>, Error>> {
    let send = guest.func_send().func().typed::<_, (Result<Vec<Rejection>, Error>,)>(&store)?;
    Ok(send.call_async(&mut store, (function, calls)).await?.0)
}

/// The parameters of `consuming.consume`, in the WIT's order.
pub type ConsumeArguments<'a> =
    (&'a Source, &'a str, &'a str, &'a [u8], &'a [Packed<Event>], bool, &'a [u32]);

/// Calls `consuming.consume`.
pub async fn consume(
    guest: &consuming::Guest,
    mut store: impl AsContextMut<Data: Send>,
    arguments: ConsumeArguments<'_>,
) -> Result<Result<consuming::Shaped, Error>> {
    let consume = guest.func_consume().func().typed::<_, (Result<Shaped, Error>,)>(&store)?;
    let (returned,) = consume.call_async(&mut store, arguments).await?;
    let selection =
        |Selection { records, rendered }| consuming::Selection { records: records.0, rendered: rendered.0 };
    Ok(returned.map(|Shaped { verdicts, rejections, data, records, selections, repaired, untimed }| {
        let selections = selections.into_iter().map(selection).collect();
        consuming::Shaped { verdicts, rejections, data, records: records.0, selections, repaired, untimed }
    }))
}

/// Defines `amqp.connection.send` again, as `send`.
pub fn replace_send<T>(
    linker: &mut Linker<T>,
    send: impl Fn(&mut T, Resource<Label>, Vec<u8>, Vec<OutgoingEvent>) -> Result<Result<(), Error>>
    + Send
    + Sync
    + 'static,
) -> Result<()> {
    let mut amqp = linker.allow_shadowing(true).instance("hubcap:connector/amqp@0.2.0")?;
    amqp.func_wrap("[method]connection.send", move |mut store, (connection, data, PackedList(events))| {
        Ok((send(store.data_mut(), connection, data, events)?,))
    })?;
    linker.allow_shadowing(false);
    Ok(())
}

/// A record that the host writes.
pub trait Store: Lower {
    /// Fills `out`, which has the record's size.
    fn store(&self, out: &mut [u8]);
}

/// A record that the host reads.
trait Load: Lift {
    /// Reads `bytes`, which have the record's size.
    fn load(bytes: &[u8]) -> Result<Self>;
}

const _: () = assert!(
    Span::SIZE32 == 8 && Event::SIZE32 == 72 && ShapedRecord::SIZE32 == 28 && OutgoingEvent::SIZE32 == 36,
    "the WIT has changed, so the layouts here must too"
);

impl Store for Span {
    #[inline]
    fn store(&self, out: &mut [u8]) {
        put(out, [span_word(*self)]);
    }
}

impl Store for Event {
    #[inline]
    fn store(&self, out: &mut [u8]) {
        let (body, offset) = (span_word(self.body), span_word(self.offset));
        let (key, metadata) = (span_word(self.partition_key), span_word(self.metadata));
        let (number, time) = (self.sequence_number.cast_unsigned(), self.enqueued_time.cast_unsigned());
        let (content_type, encoding) = (span_word(self.content_type), span_word(self.content_encoding));
        put(out, [number, time, body, offset, key, metadata, content_type, encoding, self.body_kind as u64]);
    }
}

impl Load for Span {
    #[inline]
    fn load(bytes: &[u8]) -> Result<Self> {
        let [start, length] = take(bytes)?;
        Ok(Self { start, length })
    }
}

impl Load for ShapedRecord {
    #[inline]
    fn load(bytes: &[u8]) -> Result<Self> {
        let [event, start, length, metadata_start, metadata_length, index, flags] = take(bytes)?;
        let [format, is_changed, is_part, _] = flags.to_le_bytes();
        let format = match format {
            0 => BodyFormat::Json,
            1 => BodyFormat::Text,
            2 => BodyFormat::Base64,
            _ => bail!("unexpected discriminant: {format}"),
        };
        let metadata = Span { start: metadata_start, length: metadata_length };
        Ok(Self {
            event,
            body: Span { start, length },
            metadata,
            index,
            format,
            is_changed: is_changed != 0,
            is_part: is_part != 0,
        })
    }
}

impl Load for OutgoingEvent {
    #[inline]
    fn load(bytes: &[u8]) -> Result<Self> {
        let [origin, a, b, c, d, e, f, g, h] = take(bytes)?;
        let span = |start, length| Span { start, length };
        let (body, partition_key, partition_id, metadata) = (span(a, b), span(c, d), span(e, f), span(g, h));
        Ok(Self { origin, body, partition_key, partition_id, metadata })
    }
}

#[inline]
fn span_word(span: Span) -> u64 {
    u64::from(span.start) | u64::from(span.length) << 32
}

#[inline]
fn put<const N: usize>(out: &mut [u8], words: [u64; N]) {
    out.as_chunks_mut().0.iter_mut().zip(words).for_each(|(out, word)| *out = word.to_le_bytes());
}

#[inline(always)]
fn take<const N: usize>(bytes: &[u8]) -> Result<[u32; N]> {
    let given = bytes.as_chunks().0.first_chunk::<N>().ok_or_else(|| format_err!("a record is cut short"))?;
    Ok(std::array::from_fn(|index| given.get(index).copied().map_or(0, u32::from_le_bytes)))
}

// SAFETY: the type, its ABI and its check are those of `T`.
#[allow(unsafe_code)]
unsafe impl<T: ComponentType> ComponentType for Packed<T> {
    type Lower = T::Lower;
    const ABI: CanonicalAbiInfo = T::ABI;
    const MAY_REQUIRE_REALLOC: bool = T::MAY_REQUIRE_REALLOC;

    fn typecheck(ty: &InterfaceType, types: &InstanceType<'_>) -> Result<()> {
        T::typecheck(ty, types)
    }
}

// SAFETY: `T` initialises `flat`, and a list is written through a checked slice of the guest's memory.
#[allow(unsafe_code)]
unsafe impl<T: Store> Lower for Packed<T> {
    fn linear_lower_to_flat<S>(
        &self,
        cx: &mut LowerContext<'_, S>,
        ty: InterfaceType,
        flat: &mut MaybeUninit<Self::Lower>,
    ) -> Result<()> {
        self.0.linear_lower_to_flat(cx, ty, flat)
    }

    fn linear_lower_to_memory<S>(
        &self,
        cx: &mut LowerContext<'_, S>,
        ty: InterfaceType,
        at: usize,
    ) -> Result<()> {
        self.0.linear_lower_to_memory(cx, ty, at)
    }

    fn linear_store_list_to_memory<S>(
        cx: &mut LowerContext<'_, S>,
        _: InterfaceType,
        at: usize,
        items: &[Self],
    ) -> Result<()> {
        let list = cx.as_slice_mut().get_mut(at..at + items.len() * T::SIZE32);
        let list = list.ok_or_else(|| format_err!("a list lies outside the guest's memory"))?;
        list.chunks_exact_mut(T::SIZE32).zip(items).for_each(|(out, item)| item.0.store(out));
        Ok(())
    }
}

impl<T: Load> PackedList<T> {
    /// Wasmtime has checked the list's place, and charged for its size, by the time that there is a `list`.
    fn load(cx: &LiftContext<'_>, start: u32, list: &WasmList<T>) -> Result<Self> {
        let bytes = cx.memory().get(start as usize..).and_then(|rest| rest.get(..list.len() * T::SIZE32));
        let bytes = bytes.ok_or_else(|| format_err!("a list lies outside the guest's memory"))?;
        let mut records = Vec::with_capacity(list.len());
        for record in bytes.chunks_exact(T::SIZE32) {
            records.push(T::load(record)?);
        }
        Ok(Self(records))
    }
}

// SAFETY: the type, its ABI and its check are those of a list of `T`.
#[allow(unsafe_code)]
unsafe impl<T: Load> ComponentType for PackedList<T> {
    type Lower = [ValRaw; 2];
    const ABI: CanonicalAbiInfo = WasmList::<T>::ABI;

    fn typecheck(ty: &InterfaceType, types: &InstanceType<'_>) -> Result<()> {
        WasmList::<T>::typecheck(ty, types)
    }
}

// SAFETY: it reads only a checked slice of the guest's memory.
#[allow(unsafe_code)]
unsafe impl<T: Load> Lift for PackedList<T> {
    fn linear_lift_from_flat(
        cx: &mut LiftContext<'_>,
        ty: InterfaceType,
        flat: &Self::Lower,
    ) -> Result<Self> {
        let list = WasmList::linear_lift_from_flat(cx, ty, flat)?;
        Self::load(cx, flat[0].get_u32(), &list)
    }

    fn linear_lift_from_memory(cx: &mut LiftContext<'_>, ty: InterfaceType, bytes: &[u8]) -> Result<Self> {
        let (list, [start]) = (WasmList::linear_lift_from_memory(cx, ty, bytes)?, take(bytes)?);
        Self::load(cx, start, &list)
    }
}
