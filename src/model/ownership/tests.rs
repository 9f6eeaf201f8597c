use super::*;

/// `a` is an owner, `a/x` its bundle, and `-` stands for no owner.
fn holder(text: &str) -> Holder {
    let (owner, bundle) = text.split_once('/').map_or((text, None), |(a, b)| (a, Some(b)));
    let bundle = bundle.map(|name| BundleName { name: name.into(), id: text.into() });
    Holder { bundle, ..Holder::plain(Some(owner).filter(|it| *it != "-")) }
}

/// Holders, among the words `made`, `kept` and `tool`.
fn ownership(text: &str) -> Ownership {
    let (flags, holders): (Vec<_>, Vec<_>) =
        text.split_whitespace().partition(|word| ["made", "kept", "tool"].contains(word));
    Ownership {
        is_created: flags.contains(&"made"),
        holders: holders.into_iter().map(holder).collect(),
        is_other_tools: flags.contains(&"tool"),
        is_kept: flags.contains(&"kept"),
        dropped_at: None,
    }
}

fn acting<T>(who: &str, action: impl Fn(Declarant<'_>) -> T) -> T {
    let Holder { owner, bundle } = holder(who);
    let former_id = Some("-/old".to_owned());
    let membership = bundle.map(|bundle| Membership { bundle, former_id, has_run: [].into() });
    action(Declarant { owner: owner.as_deref(), membership: membership.as_ref() })
}

#[test]
fn only_the_sole_holder_deletes_and_only_what_tautline_made() {
    for (live, who, expected) in [
        ("made a", "a", "Delete"),
        ("made a/x", "a/x", "Delete"),
        ("made -/x", "-/x", "Delete"),
        ("made -/old", "a/x", "Delete"),
        ("made a", "b", "Leave"),
        ("made -", "a", "Leave"),
        ("made a/x", "a", "Leave"),
        ("made a", "a/x", "Leave"),
        ("made a/x", "b/x", "Leave"),
        ("made a b", "a", "others"),
        ("made a -", "a", "others"),
        ("made a/x a/y", "a/x", "others"),
        ("made a/x a", "a/x", "others"),
        ("made a tool", "a", "others"),
        ("made a kept", "a", "kept"),
        ("a/x", "a/x", "didn't create"),
    ] {
        let found = format!("{:?}", acting(who, |it| ownership(live).on_purge(it)));
        assert!(found.contains(expected), "{who} on {live}: {found}");
    }
}

#[test]
fn declaring_adds_a_hold_and_takes_only_its_own_catalogs() {
    for (live, who, facts, expected) in [
        ("", "a", "new", "made a"),
        ("", "-/x", "new", "made -/x"),
        ("", "a", "whole", ""),
        ("", "a/x", "", ""),
        ("", "a/x", "whole", "a/x"),
        ("tool", "a/x", "whole", "tool"),
        ("made tool", "a/x", "whole", "made tool a"),
        ("made a", "b", "", "made a b"),
        ("made a", "-", "covers", "made a -"),
        ("made -", "a", "", "made - a"),
        ("made -", "a", "covers", "made a"),
        ("made -", "a/x", "covers", "made - a/x"),
        ("made a", "a/x", "drops", "made a a/x"),
        ("", "-/x", "whole drops", "- -/x"),
        ("made a/x", "a/x", "drops", "made a/x"),
        ("made - a", "a", "covers", "made - a"),
        ("made a", "a/x", "", "made a/x"),
        ("made -", "-/x", "covers", "made - -/x"),
        ("made a/x", "a", "", "made a/x a"),
        ("made a/x a", "a/x", "", "made a/x a"),
        ("made a/x", "a/y", "", "made a/x a/y"),
        ("made a/x", "a/y", "in-run", "made a/y"),
        ("made b/x", "a", "in-run", "made b/x a"),
        ("made -/old", "a/x", "", "made a/x"),
    ] {
        let has = |word| facts.contains(word);
        let facts = DeclarationFacts {
            is_new: has("new"),
            is_whole: has("whole"),
            covers_ownerless: has("covers"),
            drops_values: has("drops"),
        };
        let declare =
            |live: &Ownership| acting(who, |it| live.declared(it, facts, |_| has("in-run")));
        let dropped = Ownership { dropped_at: Some(Timestamp::MIN), ..ownership(live) };
        assert_eq!(declare(&dropped), ownership(expected), "{who} on {live}");
        assert_eq!(declare(&ownership(expected)), ownership(expected), "{who} again on {live}");
    }
}

#[test]
fn what_the_last_holder_lets_go_of_is_never_purged_later() {
    assert_eq!(acting("a", |it| ownership("made a b").released(it)), ownership("made b"));
    assert_eq!(acting("a", |it| ownership("made kept a").released(it)), ownership("kept"));
}

#[test]
fn only_other_owners_and_tools_are_overruled() {
    for (live, owner, count) in
        [("a a/x -", Some("a"), 0), ("a b/x", Some("a"), 1), ("a b", None, 2), ("tool", None, 1)]
    {
        assert_eq!(ownership(live).overruled(owner).len(), count, "{live}");
    }
}
