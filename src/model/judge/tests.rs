use LossKind::*;
use Reason::*;

use super::*;

const REASONS: [Reason; 7] = [Created, Updated, Replaced, Named, Purged, Pruned, Uninstalled];

fn key(name: &str) -> Key {
    Key::new("test", "thing", name)
}

fn case(reason: Reason, losses: &[(LossKind, &str)]) -> Case {
    let loss = |(kind, by): &(_, &str)| Loss::new(*kind, "it is lost").cleared_by([key(by)]);
    let losses = losses.iter().map(loss).collect();
    Case { reference: "x[y]".into(), reason, force: false, losses, dropped_for: None }
}

/// Goes, goes with a warning (`!`), waits, is spared, needs force, or never goes.
fn letter(judgement: &Judgement) -> char {
    match judgement {
        Judgement::Go { warnings } if warnings.is_empty() => 'g',
        Judgement::Go { .. } => '!',
        Judgement::Wait { .. } => 'w',
        Judgement::Spare => 's',
        Judgement::Refuse(error) if error.to_string().contains("force") => 'f',
        Judgement::Refuse(_) => 'n',
    }
}

#[test]
fn every_kind_of_loss_for_every_reason() {
    // A letter for each of `REASONS`: plain, with force, and while what would clear it goes or waits.
    for (kind, expected) in [
        (OwnData, ["fffgfff", "ggggggg", "ggggggg", "wwwgwww"]),
        (SecretValue, ["fffgwwg", "ggggggg", "ggggggg", "wwwgwwg"]),
        (Foreign, ["fffffff", "ggggggg", "ggggggg", "wwwwwww"]),
        (Unseen, ["fffffff", "ggggggg", "ggggggg", "wwwwwww"]),
        (Denied, ["fff!fff", "ggg!ggg", "ggg!ggg", "www!www"]),
        (InUse, ["fffffff", "ggggggg", "ggggggg", "wwwwwww"]),
        (Rollout, ["ffffwwf", "ggggggg", "ggggggg", "wwwwwww"]),
        (Held, ["fffffff", "ggggggg", "ggggggg", "wwwwwww"]),
        (Declared, ["nnnnsnn", "nnnnsnn", "nnnnsnn", "nnnnsnn"]),
    ] {
        let settings =
            [(false, Fate::Stays), (true, Fate::Stays), (false, Fate::Goes), (false, Fate::Waits)];
        let found = settings.map(|(force, fate)| {
            let judged = |reason| judge(&Case { force, ..case(reason, &[(kind, "")]) }, |_| fate);
            String::from_iter(REASONS.map(|reason| letter(&judged(reason))))
        });
        assert_eq!(found, expected, "{kind:?}");
    }
    assert!(REASONS.iter().all(|it| letter(&judge(&case(*it, &[]), |_| Fate::Stays)) == 'g'));
}

#[test]
fn a_dropped_secret_is_marked_once_and_judged_again_after_seven_days() {
    let after = |hours: Option<i64>, losses| {
        let dropped_for = hours.map(SignedDuration::from_hours);
        judge(&Case { dropped_for, ..case(Pruned, losses) }, |_| Fate::Stays)
    };
    let value = &[(SecretValue, "")][..];
    assert!(matches!(after(None, value), Judgement::Wait { starts_grace: true, .. }));
    for hours in [-1000, 0, 167] {
        assert!(matches!(after(Some(hours), value), Judgement::Wait { starts_grace: false, .. }));
    }
    assert_eq!(letter(&after(Some(168), value)), 'g');
    assert_eq!(letter(&after(Some(168), &[(SecretValue, ""), (InUse, "")])), 'f');
}

#[test]
fn a_set_passes_on_a_wait_but_not_a_refusal() {
    let judged = |secret: &[(LossKind, &str)]| {
        let cases = [
            case(Pruned, &[(Foreign, "namespace")]),
            case(Pruned, &[(Foreign, "secret"), (Foreign, "app")]),
            case(Pruned, secret),
            case(Pruned, &[]),
        ];
        let keys = ["owner", "namespace", "secret", "app"].map(key);
        let members = Vec::from_iter(cases.iter().zip(keys.iter().map(|key| vec![key])));
        String::from_iter(judge_set(&members).iter().map(letter))
    };
    assert_eq!(judged(&[(InUse, "app")]), "gggg");
    assert_eq!(judged(&[(InUse, "app"), (SecretValue, "")]), "wwwg");
    assert_eq!(judged(&[(InUse, "stranger")]), "ggfg");
}

#[test]
fn a_refusal_lists_like_losses_together_and_says_how_to_consent() {
    let losses = ["a", "b", "a"].map(|it| Loss::own_data("it has the finalizer").of(it)).into();
    let case = Case { losses, ..case(Purged, &[]) };
    let Judgement::Refuse(error) = judge(&case, |_| Fate::Stays) else { panic!() };
    assert_eq!(
        error.to_string(),
        "refusing to remove it: it has the finalizers a, b. Declare x[y] absent first, or set force => true."
    );
}
