//! Nomad answers nearly every failure with status 500 and plain text. This says what each one means.

use crate::model::Error;
use crate::model::ErrorKind::{self, Conflict, Denied, Rejected, Settings, Unreachable};
use crate::transport::http::Reply;

const TOKEN: &str = "Check the ACL token: Nomad doesn't know it, or it has expired";
const PLUGIN: &str = "Check the plugin with `nomad plugin status`";
const IN_USE: &str = "Stop the jobs that use the volume first";
const NODE: &str = "Start the node. Once Nomad marks it down, force => true removes the volume, \
                    from Nomad 1.10.2 on";
const ARGUMENT: &str = "Check the declaration against the plugin's documentation";
const NAME_TAKEN: &str =
    "A name is unique on its node, across namespaces. Choose another, or remove that volume";
const FIXED_SIZE: &str = "Declare the present capacity: this plugin can't grow it";
const FILTER_FIELDS: &str = "Check the filter: it sees the fields of `nomad node status -json ID`";
const SECRETS: &str = "Check the secrets that are sent to the plugin";
const NO_SECRETS: &str = "Give secrets with userID and userKey";
const CAPS: &str = "Check the caps of the Ceph user in secrets";
const SOURCE: &str = "Check external_id, snapshot_id and clone_id";
const STATIC: &str =
    "Check the ID: ceph-csi can't grow, copy or destroy an image that it didn't make";
const PLUGIN_LOG: &str = "Look in the logs of the volume's plugin";
const VANISHED: &str = "It was removed meanwhile";

/// Text in a reply, what it amounts to, and the next step. The first match counts. Each of these
/// is a definite refusal; any other 500 may have come after a write took effect.
const KNOWN: &[(&str, ErrorKind, &str)] = &[
    ("ACL token not found", Denied, TOKEN),
    ("ACL token expired", Denied, TOKEN),
    ("No path to region", Settings, "Check the region: `nomad server members` lists them"),
    ("No cluster leader", Unreachable, "Check Nomad's servers; the next run tries again"),
    ("HTTP request to an HTTPS server", Settings, "Start the address with https://"),
    ("to use dynamic host volumes", Rejected, "Upgrade Nomad's servers to 1.10 or later"),
    // ceph-csi gives nearly every failure the code Internal, so only its words tell them apart.
    ("rados: ret=-13,", Rejected, "Check userID and userKey in secrets: Ceph turns them down"),
    ("ret=-1, Operation not permitted", Rejected, CAPS),
    ("provided secret is empty", Rejected, NO_SECRETS),
    ("' in secrets", Rejected, NO_SECRETS),
    ("error decoding volume ID", Rejected, STATIC),
    ("failed to decode CSI identifier", Rejected, SOURCE),
    ("no snap source in omap", Rejected, SOURCE),
    // gRPC codes come next, because a plugin's message may also contain any of the phrases below.
    ("code = InvalidArgument", Rejected, ARGUMENT),
    ("code = OutOfRange", Rejected, "Choose a capacity that the plugin supports"),
    ("code = ResourceExhausted", Rejected, "Free some space in the storage system"),
    ("code = AlreadyExists", Rejected, "Choose another name: the storage system has that one"),
    ("code = NotFound", Rejected, SOURCE),
    ("code = Unauthenticated", Rejected, SECRETS),
    ("code = PermissionDenied", Rejected, SECRETS),
    ("code = FailedPrecondition", Rejected, PLUGIN_LOG),
    ("code = Unimplemented", Rejected, "Use the storage system's own tools"),
    // Nomad stores nothing after these, and a plugin's calls are safe to repeat.
    ("code = Aborted", Conflict, "The plugin is still busy with it: try again"),
    ("code = Internal", Rejected, PLUGIN_LOG),
    ("code = Unknown", Rejected, PLUGIN_LOG),
    ("no such volume", Conflict, VANISHED),
    ("volume does not exist", Conflict, VANISHED),
    ("volume not found", Conflict, VANISHED),
    ("could not verify host path", Rejected, "Make host_path on that node first"),
    ("name already exists", Rejected, NAME_TAKEN),
    ("in use", Rejected, IN_USE),
    ("without force=true", Rejected, NODE),
    ("No path to node", Rejected, "Start the node, or choose another"),
    ("while it is draining", Conflict, "A drain has started meanwhile"),
    ("could not place volume", Rejected, "Check plugin_id, node_pool and constraints"),
    ("no CSI plugin named", Rejected, PLUGIN),
    ("no healthy controllers", Rejected, PLUGIN),
    ("plugin has no controller", Rejected, PLUGIN),
    ("does not support creating", Rejected, "Make the storage yourself, and register it"),
    ("expand is not implemented", Rejected, FIXED_SIZE),
    ("cannot be updated", Rejected, "Declare the live value"),
    ("requested capacity", Rejected, "Check capacity_min and capacity_max"),
    ("validati", Rejected, "Correct the declaration"),
    ("invalid value for", Rejected, "Check the parameters against the plugin's documentation"),
    ("result paginator", Rejected, "Check the filter's syntax"),
    ("result page", Rejected, FILTER_FIELDS),
];

fn known(text: &str) -> Option<(ErrorKind, &'static str)> {
    KNOWN.iter().find(|(words, ..)| text.contains(words)).map(|(_, kind, hint)| (*kind, *hint))
}

/// The error for an unsuccessful reply. `right` is what the token needs for the request.
pub fn error_of(reply: &Reply, right: &str) -> Error {
    let text = reply.text();
    let error = reply.error(text.replace("rpc error: ", ""));
    if let Some((kind, hint)) = known(&text) {
        return error.with_kind(kind).hint(hint);
    }
    if is_denial(reply) {
        let hint = format!("Check that the ACL token is valid, and grant it {right}");
        return error.with_kind(Denied).hint(hint);
    }
    match reply.status.as_u16() {
        404 | 405 => error.hint("Check the address, and that it is Nomad 1.10 or later"),
        500 => error.hint("Look in the logs of Nomad and of the volume's plugin"),
        _ => error,
    }
}

/// Whether the token was turned away. A denial that another agent forwarded can arrive as a 500.
pub fn is_denial(reply: &Reply) -> bool {
    reply.status == 403 || (reply.status == 500 && is_forwarded_denial(&reply.text()))
}

/// A plugin whose storage denies it ends on the same words.
fn is_forwarded_denial(text: &str) -> bool {
    text.ends_with("Permission denied") && !text.contains("code = ") && !text.contains("plugin")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plugins_answer_is_definite_and_never_the_tokens_fault() {
        let plugin =
            |code, words| format!("controller create volume: code = {code} desc = {words}");
        for (text, expected) in [
            (plugin("Internal", "rados: ret=-13, Permission denied"), Some((Rejected, "userKey"))),
            (plugin("Internal", "mkdir /a: Permission denied"), Some((Rejected, "logs"))),
            (plugin("Internal", "rbd: ret=-1, Operation not permitted"), Some((Rejected, "caps"))),
            (
                plugin("Internal", "missing key field 'userKey' in secrets"),
                Some((Rejected, "Give")),
            ),
            (plugin("Unknown", "volume not found"), Some((Rejected, "logs"))),
            (plugin("Aborted", "an operation already exists"), Some((Conflict, "busy"))),
            (plugin("DeadlineExceeded", "Permission denied"), None),
            (plugin("Unavailable", "connection closed"), None),
        ] {
            let found = known(&text).zip(expected);
            assert_eq!(known(&text).map(|it| it.0), expected.map(|it| it.0), "{text}");
            assert!(found.is_none_or(|((_, hint), (_, word))| hint.contains(word)), "{text}");
            assert!(!is_forwarded_denial(&text), "{text}");
        }
        assert!(is_forwarded_denial("rpc error: Permission denied"));
    }
}
