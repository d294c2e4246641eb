//! Who may log in, and what each user may do.
//!
//! A [`User`] never changes: an edit replaces it and raises the version. Each connection keeps its
//! own [`Login`], so that a check takes no lock.

mod attempts;
mod check;
mod describe;
pub mod file;
mod log;
mod login;
mod rules;
mod traits;

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, RwLock, RwLockReadGuard};

use crossbeam_utils::CachePadded;

pub use attempts::{Attempts, LOGIN_DELAY};
pub use check::Denial;
pub use log::{Log, Place, Reason};
pub use login::{Actor, Login, MAX_GUEST_REQUEST_BYTES};
pub use rules::{RuleError, Selector, User};
pub use traits::{CATEGORIES, Need, Traits};

use crate::settings::{ClientCertificates, Values};

/// The user of a connection that names none.
pub const DEFAULT_USER: &str = "default";
const MAX_USERS: usize = 10_000;

/// Why the users stay as they were.
#[derive(Debug, thiserror::Error)]
pub enum Refused {
    #[error(
        "{address} can be reached from other machines, and user '{user}' would need no password; \
         give it one (--requirepass does for 'default'), turn it off, or use --bind 127.0.0.1"
    )]
    Exposed { address: IpAddr, user: Arc<str> },
    #[error("a node is limited to 10,000 users")]
    TooMany,
    #[error(transparent)]
    Rule(#[from] RuleError),
}

/// Users by name.
pub type Users = BTreeMap<Arc<str>, Arc<User>>;

#[derive(Default)]
struct Registry {
    by_name: Users,
    by_id: HashMap<u32, Arc<User>>,
}

/// A node's users, and its record of what it has refused.
pub struct Access {
    registry: RwLock<Registry>,
    /// Raised while the registry is locked for writing.
    version: CachePadded<AtomicU64>,
    last_id: AtomicU32,
    /// The address, if strangers can reach it with nothing but a password in their way.
    exposed: Option<IpAddr>,
    log: Mutex<Log>,
    attempts: Mutex<Attempts>,
    /// The way to the thread that reads and writes the `aclfile`, if there is one.
    pub clerk: OnceLock<file::Clerk>,
}

impl Access {
    /// The users that the settings describe.
    pub fn new(values: &Values) -> Result<Self, file::Error> {
        let by_certificate = values.tls_auth_clients == ClientCertificates::Required
            && values.plaintext_port.is_none();
        let is_private = values.bind.to_canonical().is_loopback() || by_certificate;
        let access = Self {
            registry: RwLock::default(),
            version: CachePadded::default(),
            last_id: AtomicU32::new(0),
            exposed: (!is_private).then_some(values.bind),
            log: Mutex::default(),
            attempts: Mutex::default(),
            clerk: OnceLock::new(),
        };
        access.replace_all(file::read(values)?)?;
        Ok(access)
    }

    /// Changes with every edit. One atomic load.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::SeqCst)
    }

    fn read(&self) -> RwLockReadGuard<'_, Registry> {
        self.registry.read().expect("a panic ends the process")
    }

    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().expect("a panic ends the process")
    }

    pub fn attempts(&self) -> MutexGuard<'_, Attempts> {
        self.attempts.lock().expect("a panic ends the process")
    }

    pub fn named(&self, name: &[u8]) -> Option<Arc<User>> {
        self.read().by_name.get(str::from_utf8(name).ok()?).cloned()
    }

    /// In the order of their names.
    pub fn users(&self) -> Vec<Arc<User>> {
        self.read().by_name.values().cloned().collect()
    }

    /// The user that `actor` is now. One that has been deleted may do nothing.
    pub fn user_of(&self, actor: Actor) -> Arc<User> {
        self.read().by_id.get(&actor.id).cloned().unwrap_or_else(|| User::new("".into()).into())
    }

    /// The user that limits `actor`, unless it had full rights when it made its request.
    #[inline]
    pub fn limits_of(&self, actor: Actor) -> Option<Arc<User>> {
        (!actor.is_full).then(|| self.user_of(actor))
    }

    /// Whether whoever connects has full rights without logging in.
    pub fn is_open_to_all(&self) -> bool {
        let default = self.named(DEFAULT_USER.as_bytes());
        default.is_some_and(|user| user.is_open() && user.has_full_rights())
    }

    /// Whether a login could be a guess at a password.
    pub fn has_passwords(&self) -> bool {
        self.read().by_name.values().any(|user| user.has_password())
    }

    fn check_exposure(&self, user: &User) -> Result<(), Refused> {
        match self.exposed {
            Some(address) if user.is_open() => {
                Err(Refused::Exposed { address, user: user.name.clone() })
            }
            _ => Ok(()),
        }
    }

    fn write<T, E>(&self, change: impl FnOnce(&mut Registry) -> Result<T, E>) -> Result<T, E> {
        let mut registry = self.registry.write().expect("a panic ends the process");
        change(&mut registry).inspect(|_| _ = self.version.fetch_add(1, Ordering::SeqCst))
    }

    /// A user keeps its id, and so its connections, for as long as its name exists.
    fn identify(&self, user: &mut User, registry: &Registry) {
        let fresh = || self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        user.id = registry.by_name.get(&user.name).map_or_else(fresh, |old| old.id);
    }

    /// Changes or makes a user, if `edit` and then `confirm` both succeed.
    pub fn edit<E: From<Refused>>(
        &self,
        name: Arc<str>,
        edit: impl FnOnce(&mut User) -> Result<(), RuleError>,
        confirm: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        self.write(|registry| {
            let mut user = match registry.by_name.get(&name) {
                Some(user) => User::clone(user),
                None if registry.by_name.len() == MAX_USERS => return Err(Refused::TooMany.into()),
                None => User::new(name),
            };
            edit(&mut user).map_err(Refused::Rule)?;
            self.check_exposure(&user)?;
            confirm()?;
            self.identify(&mut user, registry);
            registry.insert(user);
            Ok(())
        })
    }

    /// Returns whether there was such a user.
    pub fn delete(&self, name: &[u8]) -> bool {
        let deleted = self.write(|registry| {
            let user = str::from_utf8(name).ok().and_then(|name| registry.by_name.remove(name));
            user.and_then(|user| registry.by_id.remove(&user.id)).ok_or(())
        });
        deleted.is_ok()
    }

    /// Puts `users`, of which one is the default, in the place of all present ones.
    fn replace_all(&self, users: Vec<User>) -> Result<(), Refused> {
        if users.len() > MAX_USERS {
            return Err(Refused::TooMany);
        }
        users.iter().try_for_each(|user| self.check_exposure(user))?;
        self.write(|registry| {
            let old = std::mem::take(registry);
            for mut user in users {
                self.identify(&mut user, &old);
                registry.insert(user);
            }
            Ok(())
        })
    }
}

impl Registry {
    fn insert(&mut self, user: User) {
        let user = Arc::new(user);
        self.by_id.insert(user.id, user.clone());
        self.by_name.insert(user.name.clone(), user);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Secret;

    fn bound_to(bind: &str, password: &str) -> Result<Access, file::Error> {
        let (bind, requirepass) = (bind.parse().unwrap(), Secret::new(password));
        Access::new(&Values { bind, requirepass, ..Values::default() })
    }

    #[test]
    fn beyond_loopback_a_password_is_needed() {
        for bind in ["127.0.0.1", "127.4.5.6", "::1", "::ffff:127.0.0.1"] {
            assert!(bound_to(bind, "").is_ok());
        }
        for bind in ["0.0.0.0", "::", "192.0.2.1", "::ffff:192.0.2.1"] {
            let message = bound_to(bind, "").err().unwrap().to_string();
            assert!(message.contains(bind) && message.contains("--bind 127.0.0.1"), "{message}");
            assert!(bound_to(bind, "secret").is_ok());
        }
    }

    #[test]
    fn no_edit_opens_an_exposed_node() {
        let access = bound_to("192.0.2.1", "secret").unwrap();
        let edit = |name: &str, rules: &str| {
            let rules = rules.split(' ').map(str::as_bytes);
            access.edit(name.into(), |user| user.apply(rules), || Ok::<_, Refused>(())).is_ok()
        };
        assert!(!edit("default", "nopass") && !edit("app", "on nopass"));
        assert!(edit("app", "nopass") && !edit("app", "on") && edit("app", ">other on"));
        assert!(edit("default", "off nopass") && !edit("default", "on"));
        assert!(access.replace_all(vec![User::default_user()]).is_err());
        assert!(access.users().iter().all(|user| !user.is_open()));
    }

    #[test]
    fn client_certificates_stand_for_a_password_unless_a_port_takes_none() {
        let values = Values {
            bind: "192.0.2.1".parse().unwrap(),
            tls_auth_clients: ClientCertificates::Required,
            ..Values::default()
        };
        assert!(Access::new(&values).is_ok());
        assert!(Access::new(&Values { plaintext_port: Some(1), ..values.clone() }).is_err());
        let tls_auth_clients = ClientCertificates::Optional;
        assert!(Access::new(&Values { tls_auth_clients, ..values }).is_err());
    }
}
