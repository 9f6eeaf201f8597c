//! A dry run of a replacement's creation, while the old object is still there.

use serde_json::Value;

use crate::backends::kubernetes::api::{BuiltIn, Context, Filter, Object, Validated, tree};
use crate::model::{Error, ErrorKind, Loss, Result, unless_denied};
use crate::support::quantity;

/// The fields by which a quota counts an object.
const METERED: [&str; 5] = [
    "/spec/resources",
    "/spec/storageClassName",
    "/spec/type",
    "/spec/priorityClassName",
    "/spec/overhead",
];

/// Whether the server would create `new` once `old` is gone. The server checks the name last, so a conflict
/// means that all else is in order.
pub async fn creation(context: &Context<'_>, old: &Object, new: &Value) -> Result<Validated<()>> {
    let (before, mut trial) = (old.parse()?, new.clone());
    if old.built_in() == BuiltIn::Service {
        omit_allocations(&before, &mut trial);
    }
    match Object::new(old.collection(), &trial)?.creation().strict().dry_run().submit(context).await
    {
        Err(error) if error.kind == ErrorKind::Conflict => Ok(Ok(())),
        Err(error) if has_room_without_old(&error) && is_metered_alike(&before, new) => Ok(Ok(())),
        tried => tried.map(|validated| validated.map(drop)),
    }
}

/// Whether a creation failed on what the deleted object still holds, and soon won't.
pub fn awaits_release(error: &Error) -> bool {
    ["exceeded quota", "already allocated"].iter().any(|words| error.message.contains(words))
}

/// Refuses a Service's new address if another has that, which a dry run doesn't notice. Returns the doubt if that
/// can't be seen.
pub async fn check_addresses(
    context: &Context<'_>,
    old: &Object,
    new: &Value,
) -> Result<Option<Loss>> {
    fn addresses(service: &Value) -> impl Iterator<Item = &str> {
        let spec = &service["spec"];
        let all = tree::items(&spec["clusterIPs"]).iter().chain([&spec["clusterIP"]]);
        all.filter_map(Value::as_str).filter(|it| !["", "None"].contains(it))
    }
    let before = old.parse()?;
    let is_new = |address| addresses(&before).all(|held| held != address);
    if old.built_in() != BuiltIn::Service || !addresses(new).any(is_new) {
        return Ok(None);
    }
    let all = context.client.list(old.collection().select(None, Filter::Bulk)).await;
    let Some(all) = unless_denied(all)? else {
        let doubt = Loss::unseen("another Service may have its new address");
        return Ok(Some(doubt.hint("Grant list on the Services of all namespaces")));
    };
    for other in all {
        let held = other.parse()?;
        if let Some(taken) = addresses(new).find(|it| addresses(&held).any(|held| held == *it))
            && other.key() != old.key()
        {
            return Err(Error::refused(format!(
                "the address {taken} belongs to the {}",
                other.key()
            ))
            .hint("Declare another clusterIP, or none"));
        }
    }
    Ok(None)
}

/// Leaves out the ports and addresses that the old Service has, and will free.
fn omit_allocations(old: &Value, new: &mut Value) {
    let ports = tree::items(&old["spec"]["ports"]).iter().map(|port| &port["nodePort"]);
    let held: Vec<_> = ports.chain([&old["spec"]["healthCheckNodePort"]]).collect();
    let free = |parent: &mut Value, key: &str| {
        if held.contains(&&parent[key]) {
            tree::take(parent, &[key]);
        }
    };
    tree::items_mut(new, "/spec/ports").iter_mut().for_each(|port| free(port, "nodePort"));
    new.get_mut("spec").into_iter().for_each(|spec| free(spec, "healthCheckNodePort"));
    if new["spec"]["clusterIP"] == old["spec"]["clusterIP"] && old["spec"]["clusterIP"] != "None" {
        ["clusterIP", "clusterIPs"].iter().for_each(|key| drop(tree::take(new, &["spec", key])));
    }
}

/// Whether the error is an exceeded quota, and the current usage is within its limits. The message ends in
/// `used: a=1,b=2, limited: a=1,b=3`.
fn has_room_without_old(error: &Error) -> bool {
    let amounts = |list: &str| -> Option<Vec<i128>> {
        list.split(',').map(|entry| quantity::parse(entry.split_once('=')?.1.trim())).collect()
    };
    let has_room = || {
        let (_, quota) = error.message.split_once("exceeded quota: ")?;
        let (used, limited) = quota.split_once(", used: ")?.1.split_once(", limited: ")?;
        Some(amounts(used)?.iter().zip(&amounts(limited)?).all(|(used, limit)| used <= limit))
    };
    has_room().unwrap_or(false)
}

/// Whether the new object asks for nothing that the old one doesn't have.
fn is_metered_alike(old: &Value, new: &Value) -> bool {
    fn within(new: &Value, old: &Value) -> bool {
        match (new, old) {
            (Value::Object(entries), _) => entries.iter().all(|(key, it)| within(it, &old[key])),
            (Value::String(new), Value::String(old)) => {
                new == old
                    || quantity::parse(new).zip(quantity::parse(old)).is_some_and(|(a, b)| a <= b)
            }
            _ => new.is_null() || new == old,
        }
    }
    let at = |value: &'_ Value, pointer| value.pointer(pointer).cloned().unwrap_or_default();
    let lists = ["/spec/containers", "/spec/initContainers", "/spec/ports"].iter().all(|pointer| {
        let (new, old) = (at(new, pointer), at(old, pointer));
        let mut items = tree::items(&new).iter().enumerate();
        let fits = |item: &Value, old: &Value| within(&item["resources"], &old["resources"]);
        items.all(|(index, item)| old.get(index).is_some_and(|it| fits(item, it)))
    });
    lists && METERED.iter().all(|pointer| within(&at(new, pointer), &at(old, pointer)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_full_quota_has_room_only_for_as_much_as_is_freed() {
        let quota = |used| {
            let figures =
                format!("requested: pods=1, used: cpu=500m,pods={used}, limited: cpu=1,pods=2");
            let error = Error::invalid(format!("forbidden: exceeded quota: q, {figures}"));
            has_room_without_old(&error)
        };
        assert!(quota(2));
        assert!(!quota(3));
        let pod =
            |cpu| json!({"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]}});
        assert!(is_metered_alike(&pod("1"), &pod("1000m")));
        assert!(!is_metered_alike(&pod("1"), &pod("2")));
    }
}
