//! The table of jobs that `status` and `top` share.

use warpshim_common::text::printable;

use super::rates::Rates;
use super::survey::{Entry, Survey};
use super::text::{self, NOTHING};

pub const GAP: &str = "  ";
/// The width to which a name may be squeezed.
const MIN_NAME: usize = 14;

pub struct Column {
    pub title: &'static str,
    /// The least width, so that figures which change do not move the others.
    least: usize,
    is_number: bool,
    /// In a narrow terminal, the column of the lowest rank is dropped first.
    rank: u8,
    cell: fn(&Entry) -> String,
}

const fn words(title: &'static str, least: usize, rank: u8, cell: fn(&Entry) -> String) -> Column {
    Column { title, least, is_number: false, rank, cell }
}

const fn number(title: &'static str, least: usize, rank: u8, cell: fn(&Entry) -> String) -> Column {
    Column { is_number: true, ..words(title, least, rank, cell) }
}

static COLUMNS: [Column; 13] = [
    words("JOB", 0, 13, |it| printable(&it.name)),
    words("ID", 0, 1, |it| it.id.clone()),
    words("USER", 0, 3, |it| text::shortened(&printable(&it.user), 12)),
    words("PRIO", 6, 6, |it| it.job.terms.priority.name().into()),
    number("WEIGHT", 0, 7, |it| text::weight(it.job.terms.weight)),
    number("LIMIT", 0, 4, |it| or_nothing(it.job.terms.compute_limit.map(text::percent))),
    words("STATE", 9, 5, |it| it.state().into()),
    number("SHARE", 0, 12, |it| rate(it, |rates| rates.share.map(text::percent))),
    number("DUE", 4, 11, |it| rate(it, |rates| rates.entitlement.map(text::percent))),
    number("WAIT", 0, 9, |it| rate(it, |rates| Some(text::percent(rates.waiting)))),
    number("MEMORY", 7, 10, |it| match it.job.terms.memory_limit {
        Some(limit) => format!("{}/{}", text::size(it.job.memory()), text::size(limit)),
        None => text::size(it.job.memory()),
    }),
    number("RESIDENT", 0, 8, |it| rate(it, |rates| Some(text::count(rates.resident) + "/s"))),
    number("NATIVE", 7, 2, |it| rate(it, |rates| Some(text::count(rates.native) + "/s"))),
];

fn rate(entry: &Entry, show: fn(Rates) -> Option<String>) -> String {
    or_nothing(entry.rates.and_then(show))
}

fn or_nothing(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| NOTHING.into())
}

/// The columns that fit, each with its width. The job's name is the first.
pub struct Layout(Vec<(&'static Column, usize)>);

impl Layout {
    pub fn new(survey: &Survey, room: usize) -> Self {
        let widest = |column: &'static Column| {
            let cells = survey.entries().map(|(_, entry)| text::width(&(column.cell)(entry)));
            (column, cells.fold(column.least.max(column.title.len()), usize::max))
        };
        let mut layout = Self(COLUMNS.iter().map(widest).collect());
        let name = layout.0[0].1;
        layout.0[0].1 = name.min(MIN_NAME.max(room / 5));
        while layout.width() > room && layout.0.len() > 2 {
            let lowest = layout.0.iter().map(|(column, _)| column.rank).min();
            layout.0.retain(|(column, _)| Some(column.rank) != lowest);
        }
        let others = layout.width() - layout.0[0].1;
        layout.0[0].1 = name.min(room.saturating_sub(others)).max(1);
        layout
    }

    pub fn width(&self) -> usize {
        self.0.iter().map(|(_, width)| width + GAP.len()).sum::<usize>() - GAP.len()
    }

    pub fn titles(&self) -> String {
        self.padded(|column| column.title.into())
            .map(|(_, cell)| cell)
            .collect::<Vec<_>>()
            .join(GAP)
    }

    /// The job's cells, each with its column's title.
    pub fn cells(&self, entry: &Entry) -> impl Iterator<Item = (&'static str, String)> {
        self.padded(|column| (column.cell)(entry))
    }

    fn padded(
        &self,
        cell: impl Fn(&Column) -> String,
    ) -> impl Iterator<Item = (&'static str, String)> {
        self.0.iter().map(move |&(column, width)| {
            (column.title, text::fitted(&cell(column), width, column.is_number))
        })
    }
}
