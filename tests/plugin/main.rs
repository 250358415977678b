//! The plugin host: policy, containment, live swaps and embedding, through the library and the command.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod command;
mod containment;
mod contract;
mod examples;
mod guests;
mod library;
mod policy;
mod python;
mod reload;
mod rules;
mod secrets;
mod swap_command;
mod swap_library;
mod wasi;

#[track_caller]
fn assert_says(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}
