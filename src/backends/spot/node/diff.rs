//! Compares declared attributes with Spot's JSON, and writes the JSON that closes the gap.
//!
//! `declared` values are spelled as in a manifest, with null for what is omitted. `live` values and
//! results are spelled as on the wire.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::shape::{Block, Field, List, Shape, same_word};
use crate::model::{Change, Error, REDACTED, Result};

impl Block {
    /// A partial update that holds only the blocks that differ, or null, and the changes that it makes.
    /// `push` adds the write-only values.
    pub fn patch(&self, declared: &Value, live: &Value, push: bool) -> (Value, Vec<Change>) {
        let (mut patch, mut changes) = (Value::Null, Vec::new());
        for (field, declared) in self.declared(declared) {
            let (name, current) = (&field.name, field.get(live));
            if field.agrees(declared, current) && !(push && field.holds_write_only(declared)) {
                continue;
            }
            let value = match &field.shape {
                Shape::Block(block) if current.is_object() => {
                    let (part, inner) = block.patch(declared, current, push);
                    let nest = |change: Change| Change { path: join(name, &change.path), ..change };
                    changes.extend(inner.into_iter().map(nest));
                    match field.whole {
                        true => with_nulls(block.overlay(declared, current), &part),
                        false => part,
                    }
                }
                _ => {
                    let value = field.overlay(declared, current);
                    changes.push(Change::new(name, field.show(current), field.show(&value)));
                    value
                }
            };
            field.set(&mut patch, value);
            for other in self.named(&field.displaces).filter(|other| !other.get(live).is_null()) {
                other.set(&mut patch, Value::Null);
            }
        }
        (patch, changes)
    }

    /// The whole block: the declared values laid over the live ones, which may be null.
    pub fn overlay(&self, declared: &Value, live: &Value) -> Value {
        let mut block = if live.is_object() { live.clone() } else { json!({}) };
        for field in &self.fields {
            let (declared, current) = (&declared[&field.name], field.get(live));
            if !declared.is_null() {
                match field.overlay(declared, current) {
                    Value::Null => field.remove(&mut block),
                    value => field.set(&mut block, value),
                }
                self.named(&field.displaces).for_each(|other| other.remove(&mut block));
            } else if let (Value::Null, Some(default)) = (current, &field.default) {
                field.set(&mut block, default.clone());
            }
        }
        block
    }

    /// Checks that each block which is new in `after` has its `x-needed` fields.
    pub fn require(&self, before: &Value, after: &Value, path: &str) -> Result<()> {
        Error::all(self.fields.iter().map(|field| {
            let path = join(path, &field.name);
            let is_needed = field.needed && before.is_null();
            let (before, after) = (field.get(before), field.get(after));
            match (after, &field.shape) {
                (Value::Null, _) if is_needed => Err(Error::needed_to_create(&path)),
                (Value::Object(_), Shape::Block(block)) => block.require(before, after, &path),
                _ => Ok(()),
            }
        }))
    }

    fn declared<'a>(&self, block: &'a Value) -> impl Iterator<Item = (&Field, &'a Value)> {
        let values = self.fields.iter().map(|field| (field, &block[&field.name]));
        values.filter(|(_, value)| !value.is_null())
    }

    fn disagreeing(&self, declared: &Value, live: &Value) -> impl Iterator<Item = &Field> {
        let differs = |(field, value): &(&Field, &Value)| !field.agrees(value, field.get(live));
        self.declared(declared).filter(differs).map(|(field, _)| field)
    }
}

impl Field {
    /// Whether the live value is as declared, as far as Spot lets one see.
    pub fn agrees(&self, declared: &Value, live: &Value) -> bool {
        match &self.null {
            _ if self.write_only => true,
            Some(null) if live.is_null() => declared == null,
            _ => self.shape.agrees(declared, live),
        }
    }

    pub fn holds_write_only(&self, declared: &Value) -> bool {
        !declared.is_null() && (self.write_only || self.shape.holds_write_only(declared))
    }

    fn overlay(&self, declared: &Value, live: &Value) -> Value {
        let clears = self.null.as_ref() == Some(declared);
        if clears { Value::Null } else { self.shape.overlay(declared, live) }
    }

    fn show(&self, wire: &Value) -> Value {
        match wire {
            Value::Null => self.null.clone().into(),
            _ if self.secret => REDACTED.into(),
            _ => self.shape.read(wire),
        }
    }
}

impl Shape {
    fn agrees(&self, declared: &Value, live: &Value) -> bool {
        match (self, declared) {
            (Self::Block(block), _) => block.disagreeing(declared, live).next().is_none(),
            (Self::List(list), Value::Array(declared)) => list.agrees(declared, elements(live)),
            (Self::Word(_) | Self::Caseless, _) | (_, Value::Bool(_) | Value::Number(_)) => {
                same_word(declared, live)
            }
            // Text that was read from a file, such as a key, ends in a line break that Spot may drop.
            (_, Value::String(text)) => text.trim_end() == live.as_str().unwrap_or("").trim_end(),
            _ => declared == live || (live.is_null() && *declared == json!({})),
        }
    }

    fn holds_write_only(&self, value: &Value) -> bool {
        match self {
            Self::Block(block) => {
                block.declared(value).any(|(field, it)| field.holds_write_only(it))
            }
            Self::List(list) => elements(value).iter().any(|it| list.element.holds_write_only(it)),
            _ => false,
        }
    }

    fn overlay(&self, declared: &Value, live: &Value) -> Value {
        match (self, declared) {
            (Self::Block(block), _) => block.overlay(declared, live),
            (Self::List(list), Value::Array(declared)) => {
                let pairs = list.pair(declared, elements(live)).into_iter();
                pairs.map(|(new, old)| list.element.overlay(new, old.unwrap_or_default())).collect()
            }
            _ => declared.clone(),
        }
    }
}

impl List {
    fn agrees(&self, declared: &[Value], live: &[Value]) -> bool {
        let same = |declared, live| self.element.agrees(declared, live);
        if self.ordered {
            return declared.len() == live.len()
                && declared.iter().zip(live).all(|(a, b)| same(a, b));
        }
        if !matches!(*self.element, Shape::Block(_)) {
            return declared.iter().all(|a| live.iter().any(|b| same(a, b)))
                && live.iter().all(|b| declared.iter().any(|a| same(a, b)));
        }
        declared.len() == live.len()
            && self.pair(declared, live).into_iter().all(|(a, b)| b.is_some_and(|b| same(a, b)))
    }

    /// Pairs each declared element with the most similar live one that has the same key.
    fn pair<'a>(
        &self,
        declared: &'a [Value],
        live: &'a [Value],
    ) -> Vec<(&'a Value, Option<&'a Value>)> {
        let mut pairs: Vec<_> = declared.iter().map(|element| (element, None)).collect();
        let Shape::Block(block) = &*self.element else { return pairs };
        let mut free: Vec<&Value> = live.iter().collect();
        // An element with few fields matches many live ones, so the more detailed elements choose first.
        let mut by_detail: Vec<_> = pairs.iter_mut().collect();
        by_detail.sort_by_key(|(element, _)| Reverse(block.declared(element).count()));
        for tolerated in [0, usize::MAX] {
            for (element, partner) in by_detail.iter_mut().filter(|(_, partner)| partner.is_none())
            {
                let distances = free.iter().enumerate().filter_map(|(index, candidate)| {
                    let differing: Vec<_> = block.disagreeing(element, candidate).collect();
                    let has_key = !differing.iter().any(|field| self.key.contains(&field.name));
                    (has_key && differing.len() <= tolerated).then_some((differing.len(), index))
                });
                *partner = distances.min().map(|(_, index)| free.remove(index));
            }
        }
        pairs
    }
}

/// Copies the nulls of the patch `part` into `whole`, so that sending the whole block still clears
/// those fields.
fn with_nulls(mut whole: Value, part: &Value) -> Value {
    if let (Value::Object(fields), Value::Object(changed)) = (&mut whole, part) {
        for (key, change) in changed {
            let field = fields.entry(key).or_insert(Value::Null);
            *field = with_nulls(field.take(), change);
        }
    }
    whole
}

fn elements(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn join(path: &str, name: &str) -> String {
    if path.is_empty() { name.into() } else { format!("{path}.{name}") }
}

#[cfg(test)]
mod tests {
    use super::super::blocks::NODE;
    use super::*;

    fn launch(fields: Value) -> Value {
        json!({ "compute": { "launchSpecification": fields } })
    }

    fn patch(declared: Value, live: Value) -> Value {
        NODE.patch(&declared, &live, false).0
    }

    #[test]
    fn no_admins_is_not_everyone() {
        let admins = |declared: Value, live: Value| {
            let declared = json!({"strategy": {"vm_admins": declared}});
            patch(declared, json!({"strategy": {"vmAdmins": live}}))
        };
        assert_eq!(admins(json!([]), json!(null)), json!({"strategy": {"vmAdmins": []}}));
        assert_eq!(admins(json!("everyone"), json!([])), json!({"strategy": {"vmAdmins": null}}));
        assert_eq!(admins(json!("everyone"), json!(null)), Value::Null);
        assert_eq!(admins(json!([]), json!([])), Value::Null);
    }

    #[test]
    fn respelling_is_no_change_but_a_new_preference_is() {
        let live = json!({"compute": {"zones": [2, 1], "vmSizes": {"odSizes": ["b", "a"], "preferredSpotSizes": ["b", "a"]}}});
        let same = json!({"zones": ["1", "2"], "tags": [], "description": "", "vm_sizes": {"od_sizes": ["A", "B", "A"]}});
        assert_eq!(patch(same, live.clone()), Value::Null);
        let reordered = json!({"vm_sizes": {"preferred_spot_sizes": ["a", "b"]}});
        let sizes = json!({"odSizes": ["b", "a"], "preferredSpotSizes": ["a", "b"]});
        assert_eq!(patch(reordered, live), json!({"compute": {"vmSizes": sizes}}));
    }

    #[test]
    fn an_element_keeps_only_its_own_unknown_fields() {
        let disks = |disks: [Value; 2]| launch(json!({ "dataDisks": disks }));
        let disk = |lun, size, caching| json!({"lun": lun, "sizeGB": size, "caching": caching});
        let live = disks([disk(1, 8, "None"), disk(0, 8, "ReadOnly")]);
        let declared = json!({"data_disks": [{"lun": 0, "size_gb": 9}, {"lun": 2, "size_gb": 8}]});
        let expected = disks([disk(0, 9, "ReadOnly"), json!({"lun": 2, "sizeGB": 8})]);
        assert_eq!(patch(declared, live), expected);
    }

    #[test]
    fn a_vague_element_does_not_take_the_match_of_a_precise_one() {
        let declared =
            json!({"load_balancers": [{"name": "a"}, {"name": "a", "backend_pool_names": ["x"]}]});
        let balancers = json!([{"name": "a", "backendPoolNames": ["x"]}, {"name": "a", "backendPoolNames": ["y"]}]);
        let live = launch(json!({"loadBalancersConfig": {"loadBalancers": balancers}}));
        assert_eq!(patch(declared, live), Value::Null);
    }

    #[test]
    fn a_reply_of_the_wrong_form_is_overwritten() {
        for junk in [json!(1), json!("x"), json!([[]]), json!([1])] {
            let live = launch(json!({"tags": junk, "osDisk": junk}));
            let declared = json!({"tags": [{"tag_key": "a"}], "os_disk": {"size_gb": 9}});
            let expected = launch(json!({"tags": [{"tagKey": "a"}], "osDisk": {"sizeGB": 9}}));
            assert_eq!(patch(declared, live), expected);
        }
    }
}
