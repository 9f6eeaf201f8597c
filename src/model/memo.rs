//! What lasts as long as a connection.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Values that resources share for as long as a connection lasts, one per Rust type.
#[derive(Default)]
pub struct Memo(Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>);

impl Memo {
    pub fn get<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let mut values = lock(&self.0);
        let value = values.entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(T::default()));
        Arc::clone(value).downcast().unwrap_or_default()
    }

    /// Drops the value of one type, which starts afresh when it is next asked for.
    pub fn forget<T: 'static>(&self) {
        lock(&self.0).remove(&TypeId::of::<T>());
    }

    pub fn clear(&self) {
        lock(&self.0).clear();
    }
}

/// Locks a mutex. Poisoning is ignored: no holder leaves its data half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
