//! A command's order to suspend or resume a job, on which the job's processes vote.
//!
//! It is a file that only the job's owner can write: the order on its first line, and then votes, each appended
//! by one write. All read the votes in the same order, so they agree on the outcome without the command, which
//! may be killed at any step.

use std::fmt::{self, Display};
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use crate::Identity;
use crate::file::lock;
use crate::identity::user;
use crate::owners::is_shared;

pub(crate) const SUFFIX: &str = ".order";
/// Room for the votes of every process that a machine's ledgers can hold.
const MOST_BYTES: u64 = 4 << 20;
const NO_GPU: &str = "-";

/// A process, by its pid and that pid's namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Voter {
    pub pid: u32,
    namespace: u64,
}

impl From<Identity> for Voter {
    fn from(identity: Identity) -> Self {
        Self { pid: identity.pid, namespace: identity.pid_namespace }
    }
}

impl Display for Voter {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}@{}", self.pid, self.namespace)
    }
}

impl Voter {
    fn parse(text: &str) -> Option<Self> {
        let (pid, namespace) = text.split_once('@')?;
        Some(Self { pid: pid.parse().ok()?, namespace: namespace.parse().ok()? })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// With what the whole job holds, which the host must have room for.
    Suspend { bytes: u64 },
    /// With the UUID of another GPU.
    Resume { gpu: Option<String> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    /// Tells it from earlier orders, whose votes may come late.
    pub serial: u64,
    /// From then on, anyone may refuse for a process that has not voted.
    pub deadline: u64,
    pub action: Action,
    pub voters: Vec<Voter>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Vote {
    /// It will do it if all will.
    Ready,
    /// It counts only until all are ready.
    Refused(String),
    /// Also for a process that has ended.
    Done,
    Failed(String),
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Open,
    Refused(Voter, String),
    Agreed,
    Done,
    Failed(Voter, String),
}

/// An order, and its votes so far.
pub struct Ballot {
    pub order: Order,
    votes: Vec<(Voter, Vote)>,
}

impl Order {
    fn parse(line: &str) -> Option<Self> {
        let [serial, deadline, verb, detail, voters @ ..] = &Vec::from_iter(line.split(' '))[..]
        else {
            return None;
        };
        let action = match *verb {
            "suspend" => Action::Suspend { bytes: detail.parse().ok()? },
            "resume" => Action::Resume { gpu: (*detail != NO_GPU).then(|| detail.to_string()) },
            _ => return None,
        };
        let voters = voters.iter().map(|it| Voter::parse(it)).collect::<Option<_>>()?;
        Some(Self {
            serial: serial.parse().ok()?,
            deadline: deadline.parse().ok()?,
            action,
            voters,
        })
    }

    fn to_line(&self) -> String {
        let action = match &self.action {
            Action::Suspend { bytes } => format!("suspend {bytes}"),
            Action::Resume { gpu } => format!("resume {}", gpu.as_deref().unwrap_or(NO_GPU)),
        };
        let voters = String::from_iter(self.voters.iter().map(|it| format!(" {it}")));
        format!("{} {} {action}{voters}\n", self.serial, self.deadline)
    }
}

impl Ballot {
    fn parse(text: &str) -> Option<Self> {
        let mut lines = text.split_inclusive('\n').filter_map(|it| it.strip_suffix('\n'));
        let order = Order::parse(lines.next()?)?;
        let vote = |line: &str| {
            let [serial, voter, word, text] = Vec::from_iter(line.splitn(4, ' '))[..] else {
                return None;
            };
            let vote = match word {
                "ready" => Vote::Ready,
                "refused" => Vote::Refused(text.into()),
                "done" => Vote::Done,
                _ => Vote::Failed(text.into()),
            };
            Some((Voter::parse(voter)?, vote)).filter(|_| serial.parse() == Ok(order.serial))
        };
        Some(Self { votes: lines.filter_map(vote).collect(), order })
    }

    pub fn outcome(&self) -> Outcome {
        let mut unready = self.order.voters.clone();
        for (voter, vote) in &self.votes {
            match vote {
                Vote::Refused(why) if !unready.is_empty() => {
                    return Outcome::Refused(*voter, why.clone());
                }
                Vote::Refused(_) => {}
                _ => unready.retain(|it| it != voter),
            }
        }
        let failure = self.votes.iter().find_map(|(voter, vote)| match vote {
            Vote::Failed(why) => Some(Outcome::Failed(*voter, why.clone())),
            _ => None,
        });
        match () {
            () if !unready.is_empty() => Outcome::Open,
            () if self.unfinished().next().is_some() => Outcome::Agreed,
            () => failure.unwrap_or(Outcome::Done),
        }
    }

    pub fn has_failure(&self) -> bool {
        self.votes.iter().any(|(_, vote)| matches!(vote, Vote::Failed(_)))
    }

    /// The voters that have yet to say that they are done, or have failed.
    pub fn unfinished(&self) -> impl Iterator<Item = Voter> {
        self.without(|vote| matches!(vote, Vote::Done | Vote::Failed(_)))
    }

    fn without(&self, counts: impl Fn(&Vote) -> bool) -> impl Iterator<Item = Voter> {
        let has_voted =
            move |voter: &Voter| self.votes.iter().any(|it| it.0 == *voter && counts(&it.1));
        self.order.voters.iter().copied().filter(move |it| !has_voted(it))
    }
}

/// Where one job's orders stand.
pub struct OrderFile {
    path: PathBuf,
    owner: u32,
}

/// Keeps other commands waiting.
pub struct Commanding<'a>(&'a OrderFile, File);

impl OrderFile {
    /// `job` is as its processes know it, and `owner` as the caller does.
    pub fn new(directory: &Path, job: u64, owner: u32) -> Self {
        Self { path: directory.join(format!("{job:016x}{SUFFIX}")), owner }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn open(&self, options: &mut OpenOptions) -> io::Result<File> {
        let file = options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&self.path)?;
        let metadata = file.metadata()?;
        let is_plain = metadata.is_file() && metadata.nlink() <= 1 && !is_shared(metadata.mode());
        // A command of root's may have been killed before it gave the file away.
        if is_plain && [self.owner, 0].contains(&metadata.uid()) {
            Ok(file)
        } else {
            Err(io::Error::new(
                ErrorKind::PermissionDenied,
                "it is not a private file of the job's owner",
            ))
        }
    }

    pub fn read(&self) -> Option<Ballot> {
        let mut text = String::new();
        self.open(File::options().read(true))
            .ok()?
            .take(MOST_BYTES)
            .read_to_string(&mut text)
            .ok()?;
        Ballot::parse(&text)
    }

    pub fn vote(&self, order: &Order, voter: Voter, vote: &Vote) -> io::Result<()> {
        let (word, text) = match vote {
            Vote::Ready => ("ready", ""),
            Vote::Refused(why) => ("refused", &why[..]),
            Vote::Done => ("done", ""),
            Vote::Failed(why) => ("failed", &why[..]),
        };
        let line = format!("{} {voter} {word} {}\n", order.serial, text.replace('\n', " "));
        self.open(File::options().append(true))?.write_all(line.as_bytes())
    }

    /// How the order stands, or `None` if it is gone. Past its deadline, this closes the vote.
    pub fn follow(&self, order: &Order) -> Option<Ballot> {
        let read = || self.read().filter(|it| it.order.serial == order.serial);
        let ballot = read()?;
        let silent = ballot.without(|_| true).next();
        match silent.filter(|_| ballot.outcome() == Outcome::Open && crate::now() > order.deadline)
        {
            Some(voter) => {
                let why = "it did not answer in time, and may be stopped";
                self.vote(order, voter, &Vote::Refused(why.into())).ok().and_then(|()| read())
            }
            None => Some(ballot),
        }
    }

    /// `None` while another command has the file.
    pub fn try_command(&self) -> io::Result<Option<Commanding<'_>>> {
        let file = match self.open(File::options().append(true).create_new(true).mode(0o600)) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
                self.open(File::options().append(true))
            }
            made => made,
        };
        let file = match file {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        if user() != self.owner {
            // Where the directory is sticky, the owner could neither use it nor delete it.
            let take_back = |_: &io::Error| {
                if file.metadata().is_ok_and(|it| it.uid() != self.owner) {
                    let _ = fs::remove_file(&self.path);
                }
            };
            fchown(&file, Some(self.owner), None).inspect_err(take_back)?;
        }
        match lock(&file, libc::F_OFD_SETLK, libc::F_WRLCK, 0, 1) {
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => Ok(None),
            // The command before may have deleted it meanwhile.
            locked => locked
                .and_then(|_| Ok((file.metadata()?.nlink() > 0).then(|| Commanding(self, file)))),
        }
    }
}

impl Commanding<'_> {
    /// The order before it has come to its end.
    pub fn give(&mut self, order: &Order) -> io::Result<()> {
        self.1.set_len(0)?;
        self.1.write_all(order.to_line().as_bytes())
    }
}

/// An order that has failed stays, since the processes that carried it out have yet to take that back.
impl Drop for Commanding<'_> {
    fn drop(&mut self) {
        let outcome = self.0.read().map(|it| it.outcome());
        if matches!(outcome, None | Some(Outcome::Done | Outcome::Refused(..))) {
            let _ = fs::remove_file(&self.0.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use tempfile::TempDir;

    use super::*;

    const VOTERS: [Voter; 2] = [Voter { pid: 1, namespace: 7 }, Voter { pid: 1, namespace: 8 }];

    fn order(deadline: u64) -> Order {
        Order { serial: 5, deadline, action: Action::Resume { gpu: None }, voters: VOTERS.into() }
    }

    fn outcome_of(deadline: u64, votes: &[(usize, Vote)]) -> Outcome {
        let directory = TempDir::new().unwrap();
        let (file, order) = (OrderFile::new(directory.path(), 1, user()), order(deadline));
        let mut commanding = file.try_command().unwrap().unwrap();
        commanding.give(&order).unwrap();
        file.vote(&Order { serial: 4, ..order.clone() }, VOTERS[0], &Vote::Refused("late".into()))
            .unwrap();
        votes.iter().for_each(|(voter, vote)| file.vote(&order, VOTERS[*voter], vote).unwrap());
        file.follow(&order).unwrap().outcome()
    }

    #[test]
    fn a_refusal_counts_only_until_all_are_ready() {
        let (no, never) = (|| Vote::Refused("no\nway".into()), u64::MAX);
        assert_eq!(outcome_of(never, &[(0, Vote::Ready)]), Outcome::Open);
        assert_eq!(
            outcome_of(never, &[(0, Vote::Ready), (0, no()), (1, Vote::Ready)]),
            Outcome::Refused(VOTERS[0], "no way".into())
        );
        assert_eq!(
            outcome_of(0, &[(0, Vote::Ready), (1, Vote::Ready), (0, no())]),
            Outcome::Agreed
        );
        assert_eq!(
            outcome_of(0, &[(0, Vote::Ready), (1, Vote::Done), (0, Vote::Done)]),
            Outcome::Done
        );
        assert!(
            matches!(outcome_of(0, &[(0, Vote::Ready)]), Outcome::Refused(silent, _) if silent == VOTERS[1])
        );
    }

    #[test]
    fn one_command_has_the_file_and_nobody_heeds_one_that_others_could_write() {
        let directory = TempDir::new().unwrap();
        let file = OrderFile::new(directory.path(), 1, user());
        let mut first = file.try_command().unwrap().unwrap();
        first.give(&order(0)).unwrap();
        assert!(file.try_command().unwrap().is_none());
        assert_eq!(file.read().unwrap().order, order(0));
        fs::set_permissions(file.path(), PermissionsExt::from_mode(0o660)).unwrap();
        assert!(file.read().is_none() && file.try_command().is_err());
    }
}
