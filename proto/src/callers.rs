//! What servers build their limits on callers from. The limits themselves are each server's.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

/// A value for each key, such as a semaphore for each user, that lasts only while somebody holds it.
pub struct WhileHeld<Key, Value>(Mutex<HashMap<Key, Weak<Value>>>);

impl<Key, Value> Default for WhileHeld<Key, Value> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Key: Eq + Hash + Clone, Value> WhileHeld<Key, Value> {
    /// The value that others hold for this key, or else a new one.
    pub fn get_or_make(&self, key: &Key, make: impl FnOnce() -> Value) -> Arc<Value> {
        let mut all = self.0.lock();
        all.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            // Sweeping only a full table, and then leaving half of it free, keeps the cost per key constant.
            if all.len() == all.capacity() {
                all.retain(|_, value| value.strong_count() > 0);
                let held = all.len();
                all.reserve(held);
            }
            let value = Arc::new(make());
            all.insert(key.clone(), Arc::downgrade(&value));
            value
        })
    }
}

/// Keeps `permit` for as long as `data`, a piece of an answer, is in memory. The transport may hold it long
/// after the call has ended, if the caller does not read.
pub fn hold_until_sent(data: Bytes, permit: impl Send + 'static) -> Bytes {
    struct Unsent<Permit> {
        data: Bytes,
        _permit: Permit,
    }

    impl<Permit> AsRef<[u8]> for Unsent<Permit> {
        fn as_ref(&self) -> &[u8] {
            &self.data
        }
    }

    Bytes::from_owner(Unsent { data, _permit: permit })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_shared_while_it_is_held_and_the_others_leave_no_trace() {
        let table = WhileHeld::default();
        let held = table.get_or_make(&0, || "first");
        (1..10_000).for_each(|key| drop(table.get_or_make(&key, || "passing")));
        assert_eq!(*table.get_or_make(&0, || "second"), "first");
        assert!(table.0.lock().len() < 10);
        drop(held);
        assert_eq!(*table.get_or_make(&0, || "second"), "second");
    }
}
