//! Whether a restore may overwrite the image. In doubt it neither does so, nor says that the data is back.

use derive_more::Display;

use crate::backends::ceph::rollback::History;
use crate::backends::kubernetes::restore::{Record, Restored, Source, Underway};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    RollBack,
    /// The data is back, and only what follows that is left.
    Resume,
    /// This very restore has finished, and no rollback has followed it.
    Done {
        undo: Option<String>,
    },
    /// It takes `again=true`.
    Ask(Doubt),
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
pub enum Doubt {
    #[display("another rollback has followed it or taken it over")]
    Overtaken,
    #[display("the image has no trace of it, so another rollback may have followed")]
    Untraceable,
    #[display("the image has been moved or replaced since")]
    Moved,
    #[display("a restore from another snapshot is unfinished")]
    Busy,
}

pub fn decide(record: &Record, history: &History, wanted: &str, again: bool) -> Verdict {
    if history.heading_for(wanted).is_some_and(|it| it.is_written) {
        return Verdict::Resume;
    }
    // The rollback itself refuses a missing snapshot. A half-written image has nothing whole to lose.
    let Some(snapshot) =
        history.find(wanted).filter(|_| !again && history.half_written().is_none())
    else {
        return Verdict::RollBack;
    };
    let is_moved = |it: &Source| it.image_id != history.image_id;
    let is_wanted =
        |it: &Source| if is_moved(it) { it.name == wanted } else { it.id == snapshot.id };
    if record.underway.as_ref().is_some_and(|it| is_wanted(&it.source) && is_untouched(it, history))
    {
        return Verdict::RollBack;
    }
    let Some(last) = last(record, history).filter(|it| is_wanted(&it.source)) else {
        return Verdict::RollBack;
    };
    match last.attempt {
        _ if is_moved(&last.source) => Verdict::Ask(Doubt::Moved),
        None => Verdict::Ask(Doubt::Overtaken),
        Some(id) if history.last_attempt() > id => Verdict::Ask(Doubt::Overtaken),
        Some(id) if history.last_attempt() < id => Verdict::Ask(Doubt::Untraceable),
        Some(_) if record.underway.is_some() => Verdict::Ask(Doubt::Busy),
        Some(_) => Verdict::Done { undo: last.undo.filter(|it| history.find(it).is_some()) },
    }
}

/// Whether the last restore has started the workloads, and only failed to remove its rollback's record.
pub fn has_ended(Record { last, underway }: &Record, history: &History) -> bool {
    let pair = last.as_ref().zip(history.unfinished.as_ref()).filter(|_| underway.is_none());
    pair.is_some_and(|(last, rollback)| {
        last.source.image_id == history.image_id && last.attempt == Some(rollback.attempt)
    })
}

/// The restore to remember, once the one that is underway is given up or replaced.
pub fn last(record: &Record, history: &History) -> Option<Restored> {
    match &record.underway {
        Some(it) if !is_untouched(it, history) => {
            Some(Restored { source: it.source.clone(), attempt: None, undo: None })
        }
        _ => record.last.clone(),
    }
}

/// Whether neither this restore nor any other rollback can have written since it started.
fn is_untouched(underway: &Underway, history: &History) -> bool {
    let Underway { source, since, taking, has_begun } = underway;
    let mut later = history.attempts().filter(|it| it.id > *since);
    !has_begun
        && source.image_id == history.image_id
        && history.last_write() <= *since
        && later.all(|it| Some(&it.name.name) == taking.as_ref())
}

#[cfg(test)]
mod tests {
    use super::Doubt::*;
    use super::Verdict::*;
    use super::*;

    const S: (u64, &str) = (1, "s");
    const T: (u64, &str) = (2, "t");
    const UNDO: (u64, &str) = (3, "tautline-undo-19700101T000003Z");
    const PARTIAL: (u64, &str) = (4, "tautline-partial-19700101T000004Z");
    const LATER: (u64, &str) = (5, "tautline-undo-19700101T000005Z");
    const RETAKEN: (u64, &str) = (6, "s");

    fn source((id, name): (u64, &str)) -> Source {
        Source { name: name.into(), id, image_id: "db".into() }
    }

    fn finished() -> Record {
        let last = Restored { source: source(S), attempt: Some(UNDO.0), undo: Some(UNDO.1.into()) };
        Record { last: Some(last), underway: None }
    }

    fn underway(to: (u64, &str), taking: Option<&str>, has_begun: bool) -> Record {
        let underway =
            Underway { source: source(to), since: 0, taking: taking.map(String::from), has_begun };
        Record { last: None, underway: Some(underway) }
    }

    fn stopping_after_finished(to: (u64, &str)) -> Record {
        let underway =
            Underway { source: source(to), since: UNDO.0, taking: None, has_begun: false };
        Record { underway: Some(underway), ..finished() }
    }

    #[test]
    fn it_overwrites_only_what_it_was_asked_to_and_is_done_only_with_proof() {
        let (fresh, stopping) = (&Record::default(), &underway(S, None, false));
        let (taking, begun) = (&underway(S, Some(UNDO.1), false), &underway(S, None, true));
        let (repeating, busy) = (&stopping_after_finished(S), &stopping_after_finished(T));
        let (finished, done) = (&finished(), Done { undo: Some(UNDO.1.into()) });
        for (case, record, snapshots, rollback, expected) in [
            ("the first", fresh, &[S, UNDO][..], None, RollBack),
            ("killed while stopping", stopping, &[S], None, RollBack),
            ("killed after its snapshot", taking, &[S, UNDO], None, RollBack),
            ("half written", begun, &[S, UNDO], Some((1, 3, false)), RollBack),
            ("written", begun, &[S, UNDO], Some((1, 3, true)), Resume),
            ("written, from a removed snapshot", begun, &[UNDO], Some((1, 3, true)), Resume),
            ("written, from a namesake", begun, &[UNDO, RETAKEN], Some((1, 3, true)), RollBack),
            ("undone by hand", begun, &[S, UNDO, LATER], None, Ask(Overtaken)),
            ("being undone", begun, &[S, UNDO, LATER], Some((3, 5, true)), Ask(Overtaken)),
            ("finished by hand", taking, &[S, UNDO, PARTIAL], None, Ask(Overtaken)),
            ("finished by hand, and tidied", begun, &[S], None, Ask(Overtaken)),
            ("done by hand instead", stopping, &[S, LATER], None, Ask(Overtaken)),
            ("finished", finished, &[S, UNDO], None, done.clone()),
            ("finished, with a new snapshot", finished, &[S, UNDO, (7, "new")], None, done),
            ("finished, but for the record", finished, &[S, UNDO], Some((1, 3, true)), Resume),
            ("finished, and all traces gone", finished, &[S], None, Ask(Untraceable)),
            ("finished, and undone", finished, &[S, UNDO, LATER], None, Ask(Overtaken)),
            ("finished, from a namesake", finished, &[UNDO, RETAKEN], None, RollBack),
            ("killed while repeating", repeating, &[S, UNDO], None, RollBack),
            ("stopped for another", busy, &[S, T, UNDO], None, Ask(Busy)),
        ] {
            let history = History::of(snapshots, rollback);
            assert_eq!(decide(record, &history, "s", false), expected, "{case}");
            let forced = if expected == Resume { Resume } else { RollBack };
            assert_eq!(decide(record, &history, "s", true), forced, "{case}, again");
        }
    }

    #[test]
    fn a_restore_has_ended_once_the_claim_remembers_that_very_attempt() {
        for (record, rollback, expected) in [
            (finished(), (1, 3, true), true),
            (finished(), (1, 5, true), false),
            (underway(S, None, true), (1, 3, true), false),
            (stopping_after_finished(S), (1, 3, true), false),
        ] {
            let history = History::of(&[S, UNDO, LATER], Some(rollback));
            assert_eq!(has_ended(&record, &history), expected, "{record:?} {rollback:?}");
        }
    }

    #[test]
    fn removing_the_snapshots_of_rollbacks_hides_none_of_them() {
        for (record, snapshots, settled, expected) in [
            (finished(), &[S][..], UNDO, Done { undo: None }),
            (finished(), &[S, UNDO], LATER, Ask(Overtaken)),
            (underway(S, None, false), &[S], LATER, Ask(Overtaken)),
        ] {
            let history = History { settled: Some(settled.0), ..History::of(snapshots, None) };
            assert_eq!(decide(&record, &history, "s", false), expected, "{record:?} {settled:?}");
        }
    }

    #[test]
    fn the_ids_of_another_image_prove_nothing() {
        let history = History { image_id: "moved".into(), ..History::of(&[UNDO, RETAKEN], None) };
        for record in [finished(), underway(S, None, false)] {
            assert_eq!(decide(&record, &history, "s", false), Ask(Moved));
        }
    }

    #[test]
    fn giving_up_forgets_no_restore_that_may_have_written() {
        let history = History::of(&[S, T, UNDO], None);
        for (record, expected) in [
            (stopping_after_finished(T), Done { undo: Some(UNDO.1.into()) }),
            (underway(S, None, true), Ask(Overtaken)),
            (underway(S, Some(UNDO.1), false), RollBack),
        ] {
            let left = Record { last: last(&record, &history), underway: None };
            assert_eq!(decide(&left, &history, "s", false), expected, "{record:?}");
        }
    }
}
