//! The `hubcap` command against programs that share no code with it: Microsoft's SDKs, `rhea` and Azurite.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

/// Runs a `fn(Sdk)` as one test for each SDK.
macro_rules! for_each_sdk {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn python() {
                super::$test(hubcap_testkit::peers::Sdk::Python);
            }

            #[test]
            fn javascript() {
                super::$test(hubcap_testkit::peers::Sdk::JavaScript);
            }
        }
    )+};
}

mod checkpoints;
mod rhea;
mod sdks;
mod support;
