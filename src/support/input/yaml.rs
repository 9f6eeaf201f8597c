//! YAML, of which a file may hold several documents.

use std::cell::Cell;
use std::rc::Rc;

use serde::de::DeserializeOwned;
use serde_saphyr::Error::{
    AliasError, AliasReplayLimitExceeded, DuplicateMappingKey, ExternalMessage,
};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, MessageFormatter, Options, UserMessageFormatter};

use super::budget::{Budget, Limit, MAX_BYTES, MAX_DEPTH, MAX_VALUES};
use super::fault::{Fault, repeated};
use crate::model::Error;

/// Whose reading of YAML to follow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// `no` and `on` stay text, and become booleans only where the schema wants one.
    Own,
    /// They are booleans.
    Hiera,
    /// They are booleans, and the last of a repeated key counts.
    Kubectl,
}

/// The documents that aren't empty, each with the number of lines that its own line numbers leave out.
pub fn documents<T: DeserializeOwned>(
    text: &str,
    dialect: Dialect,
) -> Result<Vec<(usize, T)>, Fault> {
    let (mut budget, mut documents) = (Budget::default(), Vec::new());
    for (lines, part) in split(text) {
        let spent = Rc::new(Cell::new((0, 0)));
        let note = spent.clone();
        let options = options(dialect, &budget)
            .with_budget_report(move |it| note.set((it.nodes, it.total_scalar_bytes)));
        let found = serde_saphyr::from_multiple_with_options(part, options)
            .map_err(|error| explain(&error, dialect, part).after(lines))?;
        documents.extend(found.into_iter().map(|document| (lines, document)));
        let (values, bytes) = spent.get();
        budget.values = budget.values.saturating_sub(values);
        budget.bytes = budget.bytes.saturating_sub(bytes);
    }
    Ok(documents)
}

/// Cuts a stream where its documents start, and gives each part with the number of lines before it. Within
/// one stream, the parser spends time at each document on the anchors of all the earlier ones.
fn split(mut rest: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut lines_before = 0;
    std::iter::from_fn(move || {
        let (before, mut length, mut follows_directive) = (lines_before, 0, false);
        for line in rest.split_inclusive('\n') {
            let after_marker = line.strip_prefix("---");
            if after_marker.is_some_and(|it| it.starts_with([' ', '\t', '\r', '\n'])) {
                if length > 0 && !follows_directive {
                    break;
                }
                follows_directive = false;
            }
            follows_directive |= line.starts_with('%');
            (length, lines_before) = (length + line.len(), lines_before + 1);
        }
        let part;
        (part, rest) = rest.split_at(length);
        (length > 0).then_some((before, part))
    })
}

fn options(dialect: Dialect, budget: &Budget) -> Options {
    let is_kubectl = dialect == Dialect::Kubectl;
    let mut options = serde_saphyr::options! {
        // `0644` is 420, as it is to Kubernetes and Hiera.
        legacy_octal_numbers: !is_kubectl,
        strict_booleans: dialect == Dialect::Own,
        // Snippets would quote lines that may hold secrets.
        with_snippet: false,
        reject_unsupported_tags: !is_kubectl,
        emit_comments: false,
        // Only the first three bound what a file may say. The others follow from them.
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: budget.values,
            max_total_scalar_bytes: budget.bytes,
            max_events: usize::MAX,
            max_documents: MAX_VALUES,
            max_anchors: MAX_VALUES,
            max_aliases: MAX_VALUES,
            max_merge_keys: MAX_VALUES,
            max_recorded_anchor_events: 2 * MAX_VALUES,
            max_recorded_anchor_bytes: MAX_BYTES,
            enforce_alias_anchor_ratio: false,
        },
    };
    options.alias_limits.max_total_replayed_events = 2 * MAX_VALUES;
    if is_kubectl {
        options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    }
    options
}

fn explain(error: &serde_saphyr::Error, dialect: Dialect, text: &str) -> Fault {
    let mut cause = error;
    while let AliasError { error, .. } = cause {
        cause = error;
    }
    let column = error.location().map(|it| format!(", at column {}", it.column()));
    let (message, column) =
        (UserMessageFormatter.format_message(cause), column.unwrap_or_default());
    let is_fence = text.trim_start().starts_with("```");
    let explained = match (limit(cause, &message), cause, message.split_once('`')) {
        (Some(limit @ (Limit::Size | Limit::Values)), ..) if text.contains('&') => Error {
            message: format!("{limit}, with what its anchors and aliases repeat"),
            ..limit.error()
        },
        (Some(limit), ..) => limit.error(),
        _ if is_fence => Error::invalid("has Markdown's ``` around it").hint("Remove those lines"),
        // A wrong type is explained by its value, which here may be a credential.
        _ if dialect == Dialect::Kubectl && !matches!(cause, ExternalMessage { .. }) => {
            Error::invalid("is not a valid kubeconfig")
        }
        (_, DuplicateMappingKey { key: Some(key), .. }, _) => Error::invalid(repeated(key)),
        // What the parser quotes may be a password that starts with `!` or `*`.
        (.., Some((start, _))) => {
            Error::invalid(format!("{}{column}", start.trim_end_matches([' ', ':'])))
                .hint("If it is text, put it in quotes")
        }
        (.., None) => Error::invalid(format!("{message}{column}")),
    };
    let line = error.location().and_then(|it| it.line().try_into().ok());
    Fault { error: explained.into(), line }
}

fn limit(cause: &serde_saphyr::Error, message: &str) -> Option<Limit> {
    use BudgetBreach::{Depth, RecordedAnchorBytes, ScalarBytes};
    match cause {
        serde_saphyr::Error::Budget { breach, .. } => Some(match breach {
            Depth { .. } => Limit::Depth,
            ScalarBytes { .. } | RecordedAnchorBytes { .. } => Limit::Size,
            _ => Limit::Values,
        }),
        AliasReplayLimitExceeded { .. } => Some(Limit::Values),
        // The scanner looks ahead, and so may reach its own, higher limit first.
        _ => message.contains("recursion limit").then_some(Limit::Depth),
    }
}
