//! Images and their volumes, for a person. Where a terminal is too narrow for a line each, an image's volumes go
//! under it.

use anstyle::Style;
use itertools::Itertools;

use crate::documents::volumes::{Inventory, qualified};
use crate::frontends::cli::output::{BOLD, RED, YELLOW, printable};
use crate::support::rbd::{Field, Offer, Row, Status, VolumeKind};

const NONE: &str = "-";
const UNSEEN: &str = "?";
const MISSING: &str = "missing";
const GAP: usize = 2;
/// A line for each image is given up before a cell would be cut to less than this.
const LEGIBLE: usize = 16;
/// Nothing is cut to less than this.
const NARROWEST: usize = 8;

#[derive(Clone, Copy)]
enum Column {
    OfImage(&'static str, fn(&Row) -> String),
    OfVolume(&'static str, fn(&Row, &Offer) -> String),
}

const IMAGE: Column = Column::OfImage("IMAGE", |it| qualified(it.target.as_deref(), &it.image));
const OF_VOLUME: [Column; 3] = [
    Column::OfVolume("VOLUME", |_, it| volume(it)),
    Column::OfVolume("CLAIM", |_, it| claim(it)),
    Column::OfVolume("USED BY", workloads),
];
const CAPACITY: Column =
    Column::OfVolume("CAPACITY", |_, it| it.capacity.map_or(NONE.into(), size));
const OF_CEPH: [Column; 3] = [
    Column::OfImage("SIZE", |it| match it.status {
        Status::Missing => MISSING.into(),
        _ => or_else(it, Field::Size, it.size.map(size)),
    }),
    Column::OfImage("USED", |it| or_else(it, Field::Used, it.used.map(size))),
    Column::OfImage("SNAPSHOT", |it| or_else(it, Field::Snapshot, it.snapshot.clone())),
];
const OWNER: Column = Column::OfImage("OWNER", |it| {
    or_else(it, Field::Owners, (!it.owners.is_empty()).then(|| it.owners.iter().join(",")))
});

type Line = Vec<String>;

pub fn table(Inventory { rows, has_ceph, has_clusters, .. }: &Inventory, width: usize) -> String {
    let mut columns = vec![IMAGE];
    columns.extend(OF_VOLUME.into_iter().filter(|_| *has_clusters));
    columns.extend(if *has_ceph { &OF_CEPH[..] } else { &[CAPACITY] });
    columns.push(OWNER);

    let flat = Vec::from_iter(rows.iter().flat_map(|row| lines(&columns, row)));
    let layout = Layout::fit(&columns, &flat, width, 0, LEGIBLE);
    if layout.is_legible || !has_clusters {
        return layout.heading() + &flat.iter().map(|it| layout.line(it)).join("");
    }
    let (upper, lower): (Vec<_>, Vec<_>) =
        columns.iter().partition(|it| matches!(it, Column::OfImage(..)));
    let images = Vec::from_iter(rows.iter().flat_map(|row| lines(&upper, row).into_iter().take(1)));
    let volumes = Vec::from_iter(rows.iter().map(|row| match row.volumes.is_empty() {
        true if !row.unseen.contains(&Field::Volumes) => Vec::new(),
        _ => lines(&lower, row),
    }));
    let (upper, lower) = (
        Layout::fit(&upper, &images, width, 0, NARROWEST),
        Layout::fit(&lower, &volumes.concat(), width, GAP, NARROWEST),
    );
    let blocks = images.iter().zip(&volumes).map(|(image, volumes)| {
        upper.line(image) + &volumes.iter().map(|it| lower.line(it)).join("")
    });
    upper.heading() + &lower.heading() + &blocks.collect::<String>()
}

/// A line for each of an image's volumes, and one if it has none.
fn lines(columns: &[Column], row: &Row) -> Vec<Line> {
    let line = |offer: Option<&Offer>| {
        let cell = |column: &Column| match (column, offer) {
            (Column::OfImage(_, cell), _) => cell(row),
            (Column::OfVolume(_, cell), Some(offer)) => cell(row, offer),
            (Column::OfVolume(..), None) => or_else(row, Field::Volumes, None),
        };
        columns.iter().map(|it| printable(&cell(it))).collect()
    };
    match row.volumes.is_empty() {
        true => vec![line(None)],
        false => row.volumes.iter().map(|it| line(Some(it))).collect(),
    }
}

fn or_else(row: &Row, field: Field, text: Option<String>) -> String {
    text.unwrap_or_else(|| if row.unseen.contains(&field) { UNSEEN } else { NONE }.into())
}

fn volume(Offer { target, profile, .. }: &Offer) -> String {
    let suffix = if profile.kind == VolumeKind::Nomad { " (Nomad)" } else { "" };
    qualified(Some(target), &profile.name) + suffix
}

fn claim(Offer { profile, .. }: &Offer) -> String {
    let state = match profile.phase.as_deref() {
        Some("Released" | "Failed") => " (gone)",
        Some("Available" | "Pending") => " (reserved)",
        _ => "",
    };
    profile.claim.as_ref().map_or(NONE.into(), |claim| format!("{claim}{state}"))
}

/// The claim or the volume has said the namespace.
fn workloads(row: &Row, Offer { profile, .. }: &Offer) -> String {
    let home = profile.namespace.as_ref().map(|it| format!("{it}/")).unwrap_or_default();
    let names = profile.workloads.iter().map(|it| it.strip_prefix(&home).unwrap_or(it)).sorted();
    let text = match names.as_slice() {
        [] => None,
        [first, others @ ..] if others.len() > 1 => Some(format!("{first} +{}", others.len())),
        few => Some(few.join(",")),
    };
    or_else(row, Field::Workloads, text)
}

/// In Kubernetes' units, to about two digits.
fn size(bytes: u64) -> String {
    let power = bytes.checked_ilog2().unwrap_or(0) / 10;
    let unit =
        ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].get(power as usize).copied().unwrap_or_default();
    let number = bytes as f64 / 1024_f64.powf(power.into());
    let digits = format!("{number:.*}", usize::from(number < 10.0));
    format!("{}{unit}", digits.trim_end_matches(".0"))
}

/// The headings and widths of some columns. A width of 0 hides its column.
struct Layout {
    headings: Vec<&'static str>,
    widths: Vec<usize>,
    indent: usize,
    /// Whether the first column is whole, and no other is narrower than was asked.
    is_legible: bool,
}

impl Layout {
    /// Gives up, in turn: the columns that are empty, the other columns' width down to `least`, and any width.
    fn fit(columns: &[Column], lines: &[Line], width: usize, indent: usize, least: usize) -> Self {
        let headings = Vec::from_iter(
            columns.iter().map(|(Column::OfImage(it, _) | Column::OfVolume(it, _))| *it),
        );
        let cells = |index: usize| lines.iter().filter_map(move |it| it.get(index));
        let widths = headings.iter().enumerate().map(|(index, heading)| {
            cells(index).map(|it| it.chars().count()).fold(heading.len(), usize::max)
        });
        let mut layout = Self { widths: widths.collect(), headings, indent, is_legible: true };
        for index in (1..columns.len()).rev().filter(|it| cells(*it).all(|cell| cell == NONE)) {
            let is_too_wide = layout.width() > width;
            layout.widths.get_mut(index).filter(|_| is_too_wide).into_iter().for_each(|it| *it = 0);
        }
        // The lines under an image have no column that matters most.
        layout.is_legible = layout.narrow(width, usize::from(indent == 0), least);
        layout.narrow(width, 0, NARROWEST);
        layout
    }

    /// Narrows the widest of the columns from `first` on, and says whether they then fit.
    fn narrow(&mut self, width: usize, first: usize, least: usize) -> bool {
        while self.width() > width {
            let widest = self.widths.iter_mut().skip(first).max().filter(|it| **it > least);
            let Some(widest) = widest else { return false };
            *widest -= 1;
        }
        true
    }

    fn width(&self) -> usize {
        let shown = self.widths.iter().filter(|it| **it > 0);
        (self.indent + shown.map(|it| it + GAP).sum::<usize>()).saturating_sub(GAP)
    }

    fn heading(&self) -> String {
        self.styled(self.headings.iter().copied(), |_| BOLD)
    }

    fn line(&self, cells: &Line) -> String {
        self.styled(cells.iter().map(String::as_str), |cell| match cell {
            MISSING => RED,
            UNSEEN => YELLOW,
            _ => Style::new(),
        })
    }

    fn styled<'a>(
        &self,
        cells: impl Iterator<Item = &'a str>,
        style: impl Fn(&str) -> Style,
    ) -> String {
        let shown =
            cells.zip(&self.widths).zip(&self.headings).filter(|((_, width), _)| **width > 0);
        let cells = shown.map(|((cell, &width), heading)| {
            let (style, cell) = (style(cell), cut(cell, width));
            let padding = " ".repeat(width.saturating_sub(cell.chars().count()));
            match ["SIZE", "USED", "CAPACITY"].contains(heading) {
                true => format!("{padding}{style}{cell}{style:#}"),
                false => format!("{style}{cell}{style:#}{padding}"),
            }
        });
        let line = cells.format(&" ".repeat(GAP)).to_string();
        format!("{}{}\n", " ".repeat(self.indent), line.trim_end())
    }
}

/// Names that are alike differ at their end, so the middle goes.
fn cut(text: &str, width: usize) -> String {
    let (length, head) = (text.chars().count(), width.saturating_sub(1) / 2);
    if length <= width {
        return text.into();
    }
    text.chars()
        .take(head)
        .chain(['…'])
        .chain(text.chars().skip(length + head + 1 - width))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::rbd::Profile;

    fn shown(width: usize) -> String {
        let offer = |name: &str, phase: &str, workloads: &[&str]| Offer {
            target: "default".into(),
            capacity: None,
            profile: Profile {
                name: name.into(),
                namespace: Some("shop".into()),
                claim: Some(format!("shop/{name}")),
                phase: Some(phase.into()),
                workloads: workloads.iter().map(|it| format!("shop/{it}")).collect(),
                ..Profile::default()
            },
        };
        let pods = ["postgres-7d9f8b6c5-x2x4z", "postgres-7d9f8b6c5-y", "postgres-7d9f8b6c5-z"];
        let rows = vec![
            Row {
                image: "kube/db".into(),
                status: Status::Present,
                size: Some(10 << 30),
                used: Some(1_300_000_000),
                snapshot: Some("monday".into()),
                volumes: vec![offer("db", "Bound", &pods), offer("reader", "Available", &[])],
                ..Row::default()
            },
            Row {
                image: "kube/lost".into(),
                status: Status::Missing,
                volumes: vec![offer("lost", "Released", &[])],
                ..Row::default()
            },
            Row {
                image: "kube/\u{1b}vm".into(),
                size: Some(1000),
                unseen: [Field::Used].into(),
                ..Row::default()
            },
        ];
        let inventory =
            Inventory { rows, has_ceph: true, has_clusters: true, ..Inventory::default() };
        anstream::adapter::strip_str(&table(&inventory, width)).to_string()
    }

    #[test]
    fn gives_up_empty_columns_then_width_then_the_single_line() {
        let wide = r"
IMAGE          VOLUME  CLAIM                   USED BY                         SIZE   USED  SNAPSHOT  OWNER
kube/db        db      shop/db                 postgres-7d9f8b6c5-x2x4z +2     10Gi  1.2Gi  monday    -
kube/db        reader  shop/reader (reserved)  -                               10Gi  1.2Gi  monday    -
kube/lost      lost    shop/lost (gone)        -                            missing      -  -         -
kube/\u001bvm  -       -                       -                               1000      ?  -         -
";
        let middling = r"
IMAGE          VOLUME  CLAIM                 USED BY                 SIZE   USED  SNAPSHOT
kube/db        db      shop/db               postgres-…-x2x4z +2     10Gi  1.2Gi  monday
kube/db        reader  shop/read…(reserved)  -                       10Gi  1.2Gi  monday
kube/lost      lost    shop/lost (gone)      -                    missing      -  -
kube/\u001bvm  -       -                     -                       1000      ?  -
";
        let narrow = r"
IMAGE             SIZE   USED  SNAPSHOT  OWNER
  VOLUME  CLAIM                   USED BY
kube/db           10Gi  1.2Gi  monday    -
  db      shop/db                 postgres-7d9…b6c5-x2x4z +2
  reader  shop/reader (reserved)  -
kube/lost      missing      -  -         -
  lost    shop/lost (gone)        -
kube/\u001bvm     1000      ?  -         -
";
        assert_eq!([120, 90, 60].map(shown), [wide, middling, narrow].map(str::trim_start));
        for width in 45..130 {
            assert!(shown(width).lines().all(|line| line.chars().count() <= width), "{width}");
        }
    }

    #[test]
    fn sizes_are_short() {
        let sizes = [0, 1023, 1024, 1536, 10 << 20, (100 << 30) + 1, u64::MAX].map(size);
        assert_eq!(sizes, ["0", "1023", "1Ki", "1.5Ki", "10Mi", "100Gi", "16Ei"]);
    }
}
