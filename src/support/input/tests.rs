use itertools::Itertools;
use serde_json::{Value, json};

use super::Source;
use super::budget::{Limit, MAX_BYTES, MAX_DEPTH, MAX_VALUES};
use crate::model::Result;

fn parse(text: &str) -> Result<Vec<Value>> {
    let source = Source::new("f", text.into());
    if source.is_hcl() {
        return Ok(vec![source.hcl()?]);
    }
    Ok(source.documents()?.into_iter().map(|(_, value)| value).collect())
}

fn refusal(text: &str) -> String {
    parse(text).map(|all| all.len()).unwrap_err().message
}

#[test]
fn reads_yaml_as_people_write_it() {
    let text = "---\r\n---\r\na: &x {mode: 0644, word: no}\r\nb:\r\n  <<: *x\r\n  1: one\r\n---\r\n# nothing\r\n";
    let expected =
        json!({"a": {"mode": 420, "word": "no"}, "b": {"mode": 420, "word": "no", "1": "one"}});
    assert_eq!(parse(text).unwrap(), [expected]);
}

#[test]
fn reads_json_escapes_and_tabs() {
    assert_eq!(parse("{\n\t\"a\": \"\\ud83d\\ude00\\/\"}").unwrap(), [json!({"a": "😀/"})]);
}

#[test]
fn reads_json_that_is_not_yaml() {
    let long = "k".repeat(2000);
    let documents = [json!({ "a": "\u{7f}\u{90}\u{ffff}\": ", long: [] }), json!([1]), json!({})];
    let [first, second, third] = &documents;
    assert_eq!(parse(&format!(" {first:#}\r\n{second}{third}\n")).unwrap(), documents);
}

#[test]
fn refuses_repeated_keys_with_their_line() {
    for text in ["db: 1\ndb: 2", "{\"db\": 1,\n\"db\": 2}", "{}\n{\"db\": 1, \"db\": 2}"] {
        let message = parse(text).unwrap_err().message;
        assert!(message.starts_with("f:2: ") && message.contains("db"), "{message}");
    }
}

#[test]
fn quotes_no_value_in_an_error() {
    let tagged = ["!marker", "!!int marker", "!!binary marker!"];
    let others = ["*marker", "@marker", "\"marker\\q\"", "marker: x: y", "&a &marker x"];
    for value in tagged.into_iter().chain(others).chain(["{a:marker, a:marker}"]) {
        let message = parse(&format!("key: {value}")).unwrap_err().message;
        assert!(!message.contains("marker"), "{message}");
    }
}

#[test]
fn quotes_no_repeated_key_that_may_hold_a_secret() {
    for text in [
        r#"{"a:marker": 1, "a:marker": 2}"#,
        "'a marker': 1\n'a marker': 2",
        r#""a=marker" = 1 "a=marker" = 2"#,
    ] {
        let message = refusal(text);
        assert!(message.contains("repeats the key") && !message.contains("marker"), "{message}");
    }
}

#[test]
fn every_format_has_the_same_depth() {
    // As much stack as the program has. Unoptimized, the YAML parser needs more than a test gets.
    std::thread::Builder::new().stack_size(8 << 20).spawn(try_depths).unwrap().join().unwrap();
}

fn try_depths() {
    let lists = |depth: usize| "[".repeat(depth - 1) + &"]".repeat(depth - 1);
    let shapes: [&dyn Fn(usize) -> String; 7] = [
        &|depth| format!("a: {}", lists(depth)),
        &|depth| format!("a = {}", lists(depth)),
        &|depth| format!("{{\"a\": {}}}", lists(depth)),
        &|depth| "- ".repeat(depth) + "x",
        &|depth| "{\"a\":".repeat(depth) + "1" + &"}".repeat(depth),
        &|depth| "a {".repeat(depth - 1) + &"}".repeat(depth - 1),
        &|depth| format!("a {}{{}}", "\"b\" ".repeat(depth - 2)),
    ];
    for shape in shapes {
        assert!(parse(&shape(MAX_DEPTH)).is_ok(), "{}", shape(3));
        for depth in [MAX_DEPTH + 1, 5000] {
            let message = refusal(&shape(depth));
            assert!(message.ends_with(&Limit::Depth.to_string()), "{}: {message}", shape(3));
        }
    }
}

#[test]
fn every_format_has_the_same_number_of_values() {
    let ones = |count: usize| std::iter::repeat_n("1", count).join(",");
    let shapes: [&dyn Fn(usize) -> String; 6] = [
        &|count| format!("a: [{}]", ones(count - 3)),
        &|count| format!("a = [{}]", ones(count - 3)),
        &|count| format!("{{\"a\": [{}]}}", ones(count - 3)),
        &|count| "[]\n".repeat(count),
        &|count| "--- &a x\n".repeat(count),
        &|count| format!("- &a [{}]\n- *a\n{}", ones(9000), "- x\n".repeat(count - 18_003)),
    ];
    for (index, shape) in shapes.into_iter().enumerate() {
        assert!(parse(&shape(MAX_VALUES)).is_ok(), "{index}");
        let message = refusal(&shape(MAX_VALUES + 1));
        assert!(message.contains(&Limit::Values.to_string()), "{index}: {message}");
    }
}

#[test]
fn text_counts_as_often_as_aliases_repeat_it() {
    let document = format!("---\n- &a {}\n{}", "x".repeat(MAX_BYTES >> 10), "- *a\n".repeat(600));
    assert!(parse(&document).is_ok());
    assert!(refusal(&document.repeat(2)).contains("larger than 64 MiB, with what its anchors"));
    assert_eq!(refusal(&"x".repeat(MAX_BYTES + 1)), "f: is larger than 64 MiB");
}

#[test]
fn a_stream_is_cut_only_where_a_document_starts() {
    let text = "%YAML 1.2\n# note\n---\na: |\n  ---\n---x: 1\n...\n%YAML 1.2\n--- [2]\n---\t3\n---";
    assert_eq!(parse(text).unwrap(), [json!({"a": "---\n", "---x": 1}), json!([2]), json!(3)]);
    assert_eq!(refusal("a: 1\n---\n\nb: 'x"), "f:4: unclosed quote, at column 4");
}

#[test]
fn names_a_comment_in_json() {
    for text in [
        "\n// a\n{}",
        "{\n  // a\n\"a\": 1}",
        "{\n\"é\": 1 /* a */}",
        "[\n1, // a\n2]",
        "{}\r\n// a",
    ] {
        assert_eq!(refusal(text), "f:2: has a comment, which JSON doesn't allow", "{text}");
    }
    assert_eq!(parse("{\"a\": \"//b\", # c\n}").unwrap(), [json!({"a": "//b"})]);
}

#[test]
fn names_a_fence_of_markdown() {
    assert_eq!(refusal("```yaml\na: 1\n```"), "f:1: has Markdown's ``` around it");
}

#[test]
fn names_a_no_break_space_unless_it_is_in_text() {
    let slips = ["b:~1", "b~: 1", "b:~\n  c: 1", "~~b: 1", "b:~1\nc: 2", "'b':~1", "~"];
    let nested = [
        "a:\n- b:~1\n  c: 2",
        "a:\n- b:~1\n  c:~2",
        "a:\n  b:~1",
        "a:\n  -~x",
        "a:\n~~b:~1",
        "{\n  \"a\":~1\n}",
        "{\n~~\"a\": 1}",
    ];
    for text in slips.map(|it| format!("a: 1\n{it}")).into_iter().chain(nested.map(String::from)) {
        let message = refusal(&text.replace('~', "\u{a0}"));
        assert_eq!(message, "f:2: has a no-break space where a plain one belongs", "{text}");
    }
    for text in [
        "a: |\n  Note~: x\n  ~y\nb: 1",
        "a: >\n  ~x",
        "a: 'x\n  b:~y'",
        "a: x\n  b:~y",
        "a: b:~c~",
        "a: ~b",
        "a:\n- Note:~b\n- ~c",
        "a:\n- Note:~b\n  folded",
    ] {
        let read = parse(&text.replace('~', "\u{a0}")).expect(text);
        assert_eq!(read[0].to_string().matches('\u{a0}').count(), text.matches('~').count());
    }
}

#[test]
fn finds_the_line_of_a_path() {
    let text = "---\n---\na: 1\n---\nb:\n  c:\n    - x\n    - y: 1\n      z: 2\n";
    let source = Source::new("f", text.into());
    let (index, _) = source.documents().unwrap().pop().unwrap();
    let place = |path: &str| source.place(index, &path.split('.').map(String::from).collect_vec());
    assert_eq!([place("b.c"), place("b.c.1.z"), place("b.missing")], ["f:6", "f:9", "f:5"]);
}
