//! The readers of CSV and JSON arrays.

use hubcap_config::rows::{Layout, read_array, read_csv};
use proptest::prelude::*;
use serde_json::{Value, json};

/// Reads through a buffer of `size` bytes, so that rows and line endings fall across reads.
fn read(layout: Layout, file: &[u8], size: usize) -> Result<Vec<Value>, String> {
    let (input, mut rows) = (std::io::BufReader::with_capacity(size, file), Vec::new());
    let mut visit = |_, row: Result<&[u8], String>| {
        rows.push(serde_json::from_slice(row?).map_err(|error| error.to_string())?);
        Ok(())
    };
    if layout == Layout::Csv { read_csv(input, &["a"], &mut visit) } else { read_array(input, &mut visit) }?;
    Ok(rows)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn cells_come_back(cells in prop::collection::vec((r#"x[,;"\n\]\\é ]{0,4}"#, r#"[,;"\n{é ]{0,4}"#), 1..4), separator in "[,;\t|]", ending in "\r|\n|\r\n", size in 1..9_usize) {
        let quote = |cell: &str| format!("\"{}\"", cell.replace('"', "\"\""));
        let lines = cells.iter().map(|(a, b)| format!("{}{separator}{}{ending}", quote(a), quote(b)));
        let expected = Vec::from_iter(cells.iter().map(|(a, b)| json!({ "a": a, "b": b })));
        for (layout, file) in [(Layout::Csv, format!("a{separator}b{ending}{}", String::from_iter(lines))), (Layout::Array, format!("{:#}", json!(expected)))] {
            prop_assert_eq!(Layout::of(file.as_bytes(), &["a"], true), Some(layout));
            prop_assert_eq!(read(layout, file.as_bytes(), size), Ok(expected.clone()));
        }
    }

    #[test]
    fn any_bytes_are_read_or_refused(file in prop::collection::vec(prop::sample::select(b"a,;\"\r\n[]{}\\\xff ".to_vec()), 0..30)) {
        for layout in [Layout::Csv, Layout::Array] {
            prop_assert_eq!(read(layout, &file, 1), read(layout, &file, 64));
        }
    }
}
