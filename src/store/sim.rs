//! A disk in memory that can fail any call and lose power.
//!
//! Each file and folder has what a process sees, what is durable, and the changes in between. A power cut keeps any
//! subset of those changes, sector by sector. A sync that fails keeps some of them and forgets the rest, as Linux does.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;

use super::Root;
use super::disk::{Access, Disk, DiskFile, Folder, FolderId, LockMode};
use super::surroundings::Surroundings;
use crate::event::Time;

const SECTOR: usize = 512;

pub type Site = (&'static str, u32);

thread_local! {
    /// The sync that this thread leaves out, to show that the tests notice.
    pub static SKIPPED_SYNC: Cell<Option<Site>> = const { Cell::new(None) };
    pub static SYNCS_SEEN: RefCell<BTreeSet<Site>> = const { RefCell::new(BTreeSet::new()) };
}

fn skips_sync_at(caller: &'static Location<'static>) -> bool {
    let site = (caller.file(), caller.line());
    SYNCS_SEEN.with_borrow_mut(|seen| seen.insert(site));
    SKIPPED_SYNC.get() == Some(site)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// The process dies: this call and all later ones do nothing.
    Kill,
    Io,
    /// Fails only the calls that may need space.
    NoSpace,
    /// As `Io`, but a write stores its first half.
    ShortWrite,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub at_call: u64,
    pub trouble: Trouble,
    pub lasts: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Cut {
    LoseAll,
    /// Keeps each unsynced sector and directory entry or not, by this seed.
    Scramble(u64),
}

#[derive(Clone, Default)]
struct Content {
    /// Anything between its end and `len` is zeros.
    bytes: Arc<Vec<u8>>,
    len: usize,
}

#[derive(Clone)]
enum Edit {
    Write(usize, Vec<u8>),
    Resize(usize),
    /// Sets these names together, as a rename does.
    Link(Vec<(String, Option<usize>)>),
}

#[derive(Clone, Default)]
struct Version {
    content: Content,
    entries: BTreeMap<String, usize>,
}

impl Version {
    fn apply(&mut self, edit: &Edit) {
        match edit {
            Edit::Write(at, new) => {
                let bytes = Arc::make_mut(&mut self.content.bytes);
                bytes.resize(bytes.len().max(at + new.len()), 0);
                bytes[*at..][..new.len()].copy_from_slice(new);
                self.content.len = self.content.len.max(bytes.len());
            }
            Edit::Resize(len) => {
                Arc::make_mut(&mut self.content.bytes).truncate(*len);
                self.content.len = *len;
            }
            Edit::Link(names) => {
                for (name, inode) in names {
                    match inode {
                        Some(inode) => self.entries.insert(name.clone(), *inode),
                        None => self.entries.remove(name),
                    };
                }
            }
        }
    }

    fn apply_some_of(&mut self, edits: Vec<Edit>, rng: &mut Rng) {
        let keeps = [0.2, 0.5, 0.9][rng.usize(..3)];
        for edit in edits {
            let Edit::Write(at, bytes) = edit else {
                if rng.f64() < keeps {
                    self.apply(&edit);
                }
                continue;
            };
            let mut from = 0;
            while from < bytes.len() {
                let to = bytes.len().min(from + SECTOR - (at + from) % SECTOR);
                if rng.f64() < keeps {
                    self.apply(&Edit::Write(at + from, bytes[from..to].to_vec()));
                }
                from = to;
            }
        }
    }
}

#[derive(Clone, Default)]
struct Inode {
    is_dir: bool,
    parent: usize,
    seen: Version,
    durable: Version,
    unsynced: Vec<Edit>,
}

#[derive(Clone, Default)]
struct World {
    inodes: Vec<Inode>,
    /// The locks that are held on each inode.
    locks: Vec<(usize, LockMode)>,
    locks_to_refuse: u32,
    calls: u64,
    bytes_read: u64,
    fault: Option<Fault>,
    cannot_punch: bool,
    now: Option<Time>,
}

impl World {
    fn call(&mut self, needs_space: bool) -> io::Result<()> {
        let call = self.calls;
        self.calls += 1;
        let strikes =
            |fault: &Fault| call == fault.at_call || (call > fault.at_call && fault.lasts);
        match self.fault.filter(strikes).map(|fault| fault.trouble) {
            None => Ok(()),
            Some(Trouble::NoSpace) if !needs_space => Ok(()),
            Some(Trouble::NoSpace) => Err(io::ErrorKind::StorageFull.into()),
            Some(_) => Err(io::Error::other("simulated fault")),
        }
    }

    fn is_in(&self, trouble: Trouble) -> bool {
        self.fault.is_some_and(|fault| fault.trouble == trouble)
    }

    fn edit(&mut self, inode: usize, edit: Edit) {
        self.inodes[inode].seen.apply(&edit);
        self.inodes[inode].unsynced.push(edit);
    }

    fn sync(&mut self, inode: usize) -> io::Result<()> {
        let outcome = self.call(true);
        let seed = self.calls;
        let is_dead = self.is_in(Trouble::Kill);
        let inode = &mut self.inodes[inode];
        match &outcome {
            Ok(()) => {
                for edit in std::mem::take(&mut inode.unsynced) {
                    inode.durable.apply(&edit);
                }
            }
            // A folder's changes are in the journal, and are not forgotten.
            Err(_) if is_dead || inode.is_dir => {}
            Err(_) => {
                let (sizes, data) = std::mem::take(&mut inode.unsynced)
                    .into_iter()
                    .partition(|e| matches!(e, Edit::Resize(_)));
                inode.durable.apply_some_of(data, &mut Rng::with_seed(seed));
                if !Vec::is_empty(&sizes) {
                    inode.unsynced.push(Edit::Resize(inode.seen.content.len));
                }
            }
        }
        outcome
    }

    fn find(&self, dir: usize, name: &str) -> io::Result<usize> {
        self.inodes[dir]
            .seen
            .entries
            .get(name)
            .copied()
            .ok_or(io::ErrorKind::NotFound.into())
    }

    fn create(&mut self, dir: usize, name: &str, is_dir: bool) -> io::Result<usize> {
        if self.find(dir, name).is_ok() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        self.inodes.push(Inode {
            is_dir,
            parent: dir,
            ..Inode::default()
        });
        self.edit(
            dir,
            Edit::Link(vec![(name.to_owned(), Some(self.inodes.len() - 1))]),
        );
        Ok(self.inodes.len() - 1)
    }
}

/// A disk with one folder, `spool`, which is created on first use.
#[derive(Clone)]
pub struct Sim(Arc<Mutex<World>>);

impl Sim {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(World {
            inodes: vec![Inode {
                is_dir: true,
                ..Inode::default()
            }],
            ..World::default()
        })))
    }

    /// A disk whose spool is a copy of this real folder.
    pub fn holding(folder: &str) -> Self {
        let sim = Self::new();
        let mut world = sim.world();
        let mut parents = vec![0];
        for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
            let entry = entry.unwrap();
            let is_dir = entry.file_type().is_dir();
            let name = match entry.depth() {
                0 => "spool",
                _ => entry.file_name().to_str().unwrap(),
            };
            parents.truncate(entry.depth() + 1);
            let inode = world.create(parents[entry.depth()], name, is_dir).unwrap();
            if is_dir {
                parents.push(inode);
            } else {
                world.edit(inode, Edit::Write(0, std::fs::read(entry.path()).unwrap()));
            }
        }
        for inode in 0..world.inodes.len() {
            world.sync(inode).unwrap();
        }
        drop(world);
        sim.fork()
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    pub fn root(&self) -> Root {
        let mut world = self.world();
        let inode = world
            .find(0, "spool")
            .or_else(|_| world.create(0, "spool", true))
            .unwrap();
        let sim = self.clone();
        Root {
            folder: Folder::new(Arc::new(Handle::on(self, inode)), "spool".into()),
            // The sizes are small, so that a few events reach them.
            surroundings: Arc::new(Surroundings {
                clock: Box::new(move || sim.world().now.unwrap_or_else(Time::now)),
                turn_gap: Duration::ZERO,
                section_events: 4,
                keys_in_memory: 8,
                letters_in_memory: 100_000,
                journal_bytes: 2000,
                key_tail_bytes: 400,
                key_block_bytes: 64,
            }),
        }
    }

    /// Stops the spool's clock at this time.
    pub fn set_clock(&self, now: Time) {
        self.world().now = Some(now);
    }

    /// A copy for a new process: no fault, no locks, and no calls counted.
    pub fn fork(&self) -> Self {
        let world = self.world();
        Self(Arc::new(Mutex::new(World {
            inodes: world.inodes.clone(),
            cannot_punch: world.cannot_punch,
            now: world.now,
            ..World::default()
        })))
    }

    pub fn with_fault(&self, fault: Fault) -> Self {
        let copy = self.fork();
        copy.world().fault = Some(fault);
        copy
    }

    /// Changes the fault of this disk itself, for every process that has it open.
    pub fn set_fault(&self, fault: Option<Fault>) {
        self.world().fault = fault;
    }

    /// Has the next few locks found busy.
    pub fn refuse_locks(&self, count: u32) {
        self.world().locks_to_refuse = count;
    }

    /// Does `work` as another process would: it meets no fault, and its calls are not counted.
    pub fn unobserved<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut world = self.world();
        let fault = world.fault.take();
        let locks_to_refuse = std::mem::take(&mut world.locks_to_refuse);
        let calls = world.calls;
        drop(world);
        let value = work();
        let mut world = self.world();
        world.fault = fault;
        world.locks_to_refuse = locks_to_refuse;
        world.calls = calls;
        value
    }

    pub fn bytes_read(&self) -> u64 {
        self.world().bytes_read
    }

    pub fn without_punching(self) -> Self {
        self.world().cannot_punch = true;
        self
    }

    pub fn calls(&self) -> u64 {
        self.world().calls
    }

    /// A copy as it is when the power comes back.
    pub fn after(&self, cut: Cut) -> Self {
        let copy = self.fork();
        let mut rng = if let Cut::Scramble(seed) = cut {
            Some(Rng::with_seed(seed))
        } else {
            None
        };
        for inode in &mut copy.world().inodes {
            let unsynced = std::mem::take(&mut inode.unsynced);
            if let Some(rng) = &mut rng {
                inode.durable.apply_some_of(unsynced, rng);
            }
            inode.seen = inode.durable.clone();
        }
        copy
    }

    /// Every file's path below `spool` and its content, less any zeros that were never written.
    pub fn files(&self) -> BTreeMap<String, Arc<Vec<u8>>> {
        let world = self.world();
        let mut found = BTreeMap::new();
        let mut folders: Vec<_> = world
            .find(0, "spool")
            .map(|root| (String::new(), root))
            .into_iter()
            .collect();
        while let Some((path, folder)) = folders.pop() {
            for (name, inode) in &world.inodes[folder].seen.entries {
                match &world.inodes[*inode] {
                    Inode { is_dir: true, .. } => folders.push((format!("{path}{name}/"), *inode)),
                    file => {
                        drop(found.insert(format!("{path}{name}"), file.seen.content.bytes.clone()))
                    }
                }
            }
        }
        found
    }

    /// A copy in which one file has been changed, or with `None` removed, behind the spool's back.
    pub fn tampered(&self, path: &str, content: Option<Vec<u8>>) -> Self {
        let copy = self.fork();
        let mut world = copy.world();
        let inode = format!("spool/{path}")
            .split('/')
            .fold(0, |dir, name| world.find(dir, name).unwrap());
        let (target, edits) = match content {
            Some(bytes) => (inode, vec![Edit::Resize(0), Edit::Write(0, bytes)]),
            None => (
                world.inodes[inode].parent,
                vec![Edit::Link(vec![(
                    path.rsplit('/').next().unwrap().to_owned(),
                    None,
                )])],
            ),
        };
        for edit in edits {
            world.edit(target, edit);
        }
        world.sync(target).unwrap();
        drop(world);
        copy.fork()
    }
}

struct Handle {
    sim: Sim,
    inode: usize,
    is_writable: bool,
    holds_lock: Mutex<bool>,
}

impl Handle {
    fn on(sim: &Sim, inode: usize) -> Self {
        Self {
            sim: sim.clone(),
            inode,
            is_writable: false,
            holds_lock: Mutex::new(false),
        }
    }

    fn call(&self, needs_space: bool) -> io::Result<MutexGuard<'_, World>> {
        let mut world = self.sim.world();
        world.call(needs_space).map(|()| world)
    }

    fn change(&self, needs_space: bool, edit: impl FnOnce(usize) -> Edit) -> io::Result<()> {
        assert!(
            self.is_writable,
            "a file that was opened for reading was changed"
        );
        let mut world = self.call(needs_space)?;
        let edit = edit(world.inodes[self.inode].seen.content.len);
        world.edit(self.inode, edit);
        Ok(())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if *self.holds_lock.lock().unwrap() {
            let locks = &mut self.sim.world().locks;
            let ours = locks.iter().position(|(inode, _)| *inode == self.inode);
            locks.remove(ours.unwrap());
        }
    }
}

impl Disk for Handle {
    fn open_dir(&self, name: &str) -> io::Result<Arc<dyn Disk>> {
        let inode = self.call(false)?.find(self.inode, name)?;
        Ok(Arc::new(Self::on(&self.sim, inode)))
    }

    fn create_dir(&self, name: &str) -> io::Result<Arc<dyn Disk>> {
        let inode = self.call(true)?.create(self.inode, name, true)?;
        Ok(Arc::new(Self::on(&self.sim, inode)))
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let inode = match access {
            Access::Create => self.call(true)?.create(self.inode, name, false)?,
            _ => self.call(false)?.find(self.inode, name)?,
        };
        let mut handle = Self::on(&self.sim, inode);
        handle.is_writable = access != Access::Read;
        Ok(Box::new(handle))
    }

    fn open_to_lock(&self) -> io::Result<Box<dyn DiskFile>> {
        drop(self.call(false)?);
        Ok(Box::new(Self::on(&self.sim, self.inode)))
    }

    fn id(&self) -> io::Result<FolderId> {
        Ok(FolderId {
            device: 0,
            inode: self.inode as u64,
        })
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.call(false)?.inodes[self.inode]
            .seen
            .entries
            .keys()
            .cloned()
            .collect())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut world = self.call(false)?;
        world.find(self.inode, name)?;
        world.edit(self.inode, Edit::Link(vec![(name.to_owned(), None)]));
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut world = self.call(true)?;
        let inode = world.find(self.inode, from)?;
        world.edit(
            self.inode,
            Edit::Link(vec![(from.to_owned(), None), (to.to_owned(), Some(inode))]),
        );
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        if skips_sync_at(Location::caller()) {
            return Ok(());
        }
        self.sim.world().sync(self.inode)
    }

    fn sync_parents(&self) -> io::Result<()> {
        if skips_sync_at(Location::caller()) {
            return Ok(());
        }
        let mut world = self.sim.world();
        let mut inode = self.inode;
        while inode != 0 {
            inode = world.inodes[inode].parent;
            world.sync(inode)?;
        }
        Ok(())
    }
}

impl DiskFile for Handle {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut world = self.call(false)?;
        let Content { bytes, len } = &world.inodes[self.inode].seen.content;
        let read = buffer.len().min(len.saturating_sub(offset as usize));
        let written = bytes.get(offset as usize..).unwrap_or_default();
        let written = &written[..written.len().min(read)];
        buffer[..written.len()].copy_from_slice(written);
        buffer[written.len()..read].fill(0);
        world.bytes_read += read as u64;
        Ok(read)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let outcome = self.change(true, |_| Edit::Write(offset as usize, bytes.to_vec()));
        let mut world = self.sim.world();
        if outcome.is_err() && world.is_in(Trouble::ShortWrite) {
            // The kernel copies whole sectors or stops at the first.
            let half = (offset as usize + bytes.len() / 2) / SECTOR * SECTOR;
            let kept = half
                .checked_sub(offset as usize)
                .filter(|kept| *kept > 0 || bytes.len() >= SECTOR)
                .unwrap_or(bytes.len() / 2);
            world.edit(
                self.inode,
                Edit::Write(offset as usize, bytes[..kept].to_vec()),
            );
        }
        outcome
    }

    fn len(&self) -> io::Result<u64> {
        Ok(self.call(false)?.inodes[self.inode].seen.content.len as u64)
    }

    /// Files have no times here.
    fn modified(&self) -> io::Result<std::time::SystemTime> {
        Ok(std::time::UNIX_EPOCH)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.change(false, |_| Edit::Resize(len as usize))
    }

    fn allocate(&self, offset: u64, len: u64) -> io::Result<()> {
        self.change(true, |now| Edit::Resize(now.max((offset + len) as usize)))
    }

    fn punch(&self, offset: u64, len: u64) -> io::Result<()> {
        if self.sim.world().cannot_punch {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let from = offset as usize;
        self.change(true, |now| {
            Edit::Write(
                from.min(now),
                vec![0; (len as usize).min(now.saturating_sub(from))],
            )
        })
    }

    fn sync(&self) -> io::Result<()> {
        if skips_sync_at(Location::caller()) {
            return Ok(());
        }
        self.sim.world().sync(self.inode)
    }

    fn lock(&self, mode: LockMode, _wait: Duration) -> io::Result<bool> {
        let mut world = self.call(false)?;
        if world.locks_to_refuse > 0 {
            world.locks_to_refuse -= 1;
            return Ok(false);
        }
        let conflicts = |(inode, held): &(usize, LockMode)| {
            *inode == self.inode && (*held == LockMode::Exclusive || mode == LockMode::Exclusive)
        };
        let is_taken = !world.locks.iter().any(conflicts);
        if is_taken {
            world.locks.push((self.inode, mode));
        }
        *self.holds_lock.lock().unwrap() |= is_taken;
        Ok(is_taken)
    }
}
