//! The secrets that Spot holds, and may quote.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::blocks::NODE;
use super::shape::{Block, Shape};

/// The secret texts of a node in its wire form.
pub fn of(node: &Value) -> Vec<String> {
    in_block(&NODE, node)
}

fn in_block(block: &Block, wire: &Value) -> Vec<String> {
    let found = block.fields.iter().flat_map(|field| match field.secret {
        true => texts(field.get(wire)),
        false => in_shape(&field.shape, field.get(wire)),
    });
    found.collect()
}

fn in_shape(shape: &Shape, wire: &Value) -> Vec<String> {
    match (shape, wire) {
        (Shape::Block(block), _) => in_block(block, wire),
        (Shape::List(list), Value::Array(elements)) => {
            elements.iter().flat_map(|element| in_shape(&list.element, element)).collect()
        }
        _ => Vec::new(),
    }
}

fn texts(secret: &Value) -> Vec<String> {
    match secret {
        // Scripts travel as base64, and may be quoted decoded.
        Value::String(text) => {
            let bytes = BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok();
            let decoded = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
            decoded.into_iter().chain([text.clone()]).collect()
        }
        Value::Array(elements) => elements.iter().flat_map(texts).collect(),
        Value::Object(fields) => fields.values().flat_map(texts).collect(),
        _ => Vec::new(),
    }
}
