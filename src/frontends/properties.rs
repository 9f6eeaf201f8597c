//! What the parsers promise for any text, beyond not to panic. `.fuzz/` searches for a text that breaks a
//! promise, and the tests here try seeded ones.

use std::sync::LazyLock;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::backends::nomad;
use crate::documents::declarations::Inputs;
use crate::documents::registry;
use crate::documents::request::attributes;
use crate::engine::{Registry, references};
use crate::support::input::{Limit, Source};
use crate::support::quantity::Size;
use crate::support::rbd::monitor;

static TYPES: LazyLock<Registry> = LazyLock::new(registry);

/// HCL that is read can be written, and then reads the same. An error names a line that exists.
pub fn hcl(text: &str) {
    let read = |text: &str| Source::new("", text.into()).hcl();
    match read(text) {
        Ok(value) => match read(&hcl_body(&value)) {
            Ok(again) => assert_eq!(again, value),
            // Repeated blocks are written as a list, which is one level more.
            Err(error) => assert!(error.message.ends_with(&Limit::Depth.to_string()), "{error}"),
        },
        Err(error) => {
            let line = error.message.split(':').nth(1).and_then(|it| it.parse().ok());
            assert!(line.is_some_and(|it| (1..=text.lines().count()).contains(&it)), "{error}");
        }
    }
}

fn hcl_body(hash: &Value) -> String {
    let entries = hash.as_object().into_iter().flatten();
    entries.map(|(key, it)| format!("{} = {}", hcl_value(&json!(key)), hcl_value(it))).join("\n")
}

fn hcl_value(value: &Value) -> String {
    match value {
        Value::Object(_) => format!("{{{}}}", hcl_body(value)),
        Value::Array(items) => format!("[{}]", items.iter().map(hcl_value).join(",")),
        scalar => scalar.to_string().replace('$', r"\x24"),
    }
}

/// A YAML or JSON file's documents read the same when they are written as JSON.
pub fn file(text: &str) {
    let source = Source::new("", text.into());
    for (index, document) in source.documents().unwrap_or_default() {
        source.place(index, &[]);
        let list = json!([document]);
        match Source::new("", list.to_string()).documents() {
            // `serde_json` may round a fraction's last digit.
            Ok(again) => {
                assert_eq!(again.iter().map(|(_, it)| shape(it)).collect_vec(), [shape(&list)])
            }
            Err(error) => assert!(error.message.ends_with(&Limit::Depth.to_string()), "{error}"),
        }
    }
    _ = Inputs::default().add_source(&TYPES, source);
}

fn shape(value: &Value) -> Value {
    match value {
        Value::Object(entries) => entries.iter().map(|(key, it)| (key, shape(it))).collect(),
        Value::Array(items) => items.iter().map(shape).collect(),
        Value::Number(number) if number.is_f64() => Value::Null,
        scalar => scalar.clone(),
    }
}

/// A valid title is not blank, and names the same thing with a target before it. `choice` picks the type.
pub fn title(choice: u8, text: &str) {
    _ = references("require", &text.into());
    let Some(found) = TYPES.types().iter().cycle().nth(choice.into()) else { return };
    let check =
        |title: &str| found.clone().validate(title, attributes(json!({ "ensure": "absent" })));
    let Ok(checked) = check(text) else { return };
    let common = checked.common();
    assert!(!common.name.trim().is_empty(), "{} takes {text:?}", found.name());
    let qualified = check(&format!("{}//{}", common.target, common.name));
    assert_eq!(
        qualified.map(|it| it.relations().identity).ok(),
        Some(checked.relations().identity)
    );
}

/// Monitors that Ceph can read have a spelling that can be declared, and that means the same.
pub fn monitors(text: &str) {
    let given = [text.to_owned()];
    let declared = monitor::declarable(&given);
    assert_eq!(monitor::check(&declared).is_ok(), monitor::is_address(text), "{declared:?}");
    assert_eq!(monitor::set(&declared), monitor::set(&given));
    assert!(monitor::overlap(&given, &declared) && !monitor::are_apart(&given, &declared));
}

/// A size that Kubernetes, Ceph or Nomad takes is the same after it is spelled as `get` does.
pub fn size(text: &str) {
    if let Some(bytes) = Size::Text(text.into()).bytes() {
        // Kubernetes caps what has a binary suffix.
        let is_capped = i64::try_from(bytes).is_err();
        assert!(is_capped || Size::of(bytes).bytes() == Some(bytes), "{bytes}");
    }
    let read = |size: Option<nomad::Size>| nomad::size::bytes("", size.as_ref()).ok().flatten();
    if let Some(bytes) = read(Some(nomad::Size::Text(text.into()))).filter(|it| *it != 0) {
        assert_eq!(read(nomad::Size::of(bytes)), Some(bytes));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::Config;

    proptest! {
        #![proptest_config(Config { cases: 2000, ..crate::seeded() })]

        #[test]
        fn hcl(text in r#"(([abc]|"[a$\\{}é]{0,3}") ?(= ?(0x?1|true|\[1,?\]|"\$\{"\}"|<<-?E\n ?x\n ?E\n)|("l" )?\{(a = 1)?\})\n){0,3}([a"$\\={}\[\],#\n é0-]|<<E\n|\nE|/\*|\*/){0,4}"#) {
            super::hcl(&text);
        }

        #[test]
        fn file(text in r#"([ab]: |- |---\n|\n|  |\u{a0}|&x |\*x|<<: |[{}\[\],"'|%é1]|//){0,12}"#) {
            super::file(&text);
        }

        #[test]
        fn title(choice: u8, text in "(t//)?(a|db|Secret|pod|[/@. é:]){0,7}") {
            super::title(choice, &text);
        }

        #[test]
        fn monitors(text in r"(v[12]:|any|ceph-a|10\.0\.0\.1|fd00::1|:3300|/0|[\[\],; .:]){0,7}") {
            super::monitors(&text);
        }

        #[test]
        fn size(text in "[-+ ]?[0-9]{0,20}[.,]?[0-9]{0,3} ?([kKMGTPEm]i?[bB]?|e-?[0-9]{1,2})?") {
            super::size(&text);
        }
    }
}
