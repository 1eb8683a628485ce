//! The contexts in which anything is tracked, so that all of it is forgotten when one ends.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::{begin_generation, captures, code, crowding, events, lock, streams};
use crate::driver::{Context, Device};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Created,
    /// The runtime can get a primary context without a public call, so that is whatever we did not
    /// see created.
    PrimaryOf(Device),
}

static CONTEXTS: Mutex<BTreeMap<Context, Origin>> = Mutex::new(BTreeMap::new());

/// The calling thread's context, which is known from here on.
pub fn current() -> Option<Context> {
    let (context, device) = (Context::current()?, Device::current().ok()?);
    lock(&CONTEXTS).entry(context).or_insert_with(|| {
        crowding::doubt();
        Origin::PrimaryOf(device)
    });
    Some(context)
}

pub fn created(context: Context) {
    lock(&CONTEXTS).insert(context, Origin::Created);
    crowding::doubt();
}

pub fn all() -> Vec<Context> {
    lock(&CONTEXTS).keys().copied().collect()
}

pub fn primary_of(device: Device) -> Option<Context> {
    let contexts = lock(&CONTEXTS);
    contexts.iter().find(|(_, origin)| **origin == Origin::PrimaryOf(device)).map(|(it, _)| *it)
}

pub fn forget(context: Context) {
    lock(&CONTEXTS).remove(&context);
    streams::forget_context(context);
    captures::forget_context(context);
    crowding::forget_context(context);
    events::forget_context(context);
    code::forget_context(context);
    begin_generation();
}
