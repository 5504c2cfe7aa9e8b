use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::env;

use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};
use quadrel::{Device, Error, Reducer, Result, Tensor};

use crate::intent::{Intent, Notice};
use crate::wire;

/// The most elements in one call, which keeps its bytes within MPI's 32-bit counts.
const CHUNK: usize = 1 << 28;

/// Where Open MPI's, MPICH's and Slurm's launchers say how many processes they started.
const LAUNCHED: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// The processes that were launched together, for [`Fit::distribute`](quadrel::Fit::distribute).
///
/// Dropping it waits for the others to drop theirs. Any that are still training get an error, so a rank that panics
/// or returns early ends the job.
pub struct World {
    all: SimpleCommunicator,
    /// Why the ranks can no longer work together. All learn of it in the same call.
    broken: OnceCell<Error>,
    /// Dropping it ends MPI, so it comes last.
    _universe: Universe,
}

impl World {
    /// Starts MPI, which a process can do once. Without a launcher, this is the only rank.
    pub fn join() -> Result<Self> {
        let (universe, _) = mpi::initialize_with_threading(Threading::Funneled).ok_or_else(|| {
            Error::op("join", "this process has started MPI before; keep the first `World`")
        })?;
        let world = Self { all: universe.world(), broken: OnceCell::new(), _universe: universe };

        // Under another MPI's launcher, each process would train alone and write the same files.
        let launched = LAUNCHED.iter().find_map(|name| env::var(name).ok()?.parse::<usize>().ok());
        match launched {
            Some(launched @ 2..) if world.ranks() == 1 => Err(Error::op(
                "join",
                format_args!(
                    "{launched} processes were launched, but MPI sees only this one; use the `mpirun` of the \
                     library that it was built with, or `srun --mpi=pmix`"
                ),
            )),
            _ => Ok(world),
        }
    }

    /// Which process this is, counting from 0.
    pub fn rank(&self) -> usize {
        self.all.rank() as usize
    }

    /// How many there are.
    pub fn ranks(&self) -> usize {
        self.all.size() as usize
    }

    /// Gives every rank's notice if they suit each other. `reason` goes with [`Intent::Fail`].
    fn meet(&self, notice: Notice, reason: &str) -> Result<Vec<Notice>> {
        if let Some(error) = self.broken.get() {
            return Err(error.clone());
        }
        let mut words = vec![[0; 2]; self.ranks()];
        self.all.all_gather_into(&notice.words()[..], words.as_flattened_mut());
        let all: Vec<_> = words.iter().map(Notice::from_words).collect();
        let Some(odd) = all.iter().position(|other| !other.suits(all[0])) else { return Ok(all) };

        let find = |intent| all.iter().position(|notice| notice.0 == intent);
        let problem = if let Some(rank) = find(Intent::Fail) {
            let reason = self.receive(rank, all[rank], reason.into());
            format!("rank {rank} failed: {}", String::from_utf8_lossy(&reason))
        } else if let Some(rank) = find(Intent::Leave) {
            format!("rank {rank} left before training was over")
        } else {
            format!(
                "rank 0 {} while rank {odd} {}; give every rank the same model, data and options",
                all[0], all[odd]
            )
        };
        Err(self.broken.get_or_init(|| Error::op("distribute", problem)).clone())
    }

    /// The `message` of the rank `from`, whose notice gave its length.
    fn receive(&self, from: usize, Notice(_, len): Notice, mut message: Vec<u8>) -> Vec<u8> {
        message.resize(len as usize, 0);
        message
            .chunks_mut(CHUNK)
            .for_each(|chunk| self.all.process_at_rank(from as i32).broadcast_into(chunk));
        message
    }
}

impl Reducer for World {
    fn rank(&self) -> usize {
        self.rank()
    }

    fn ranks(&self) -> usize {
        self.ranks()
    }

    fn gather(&self, value: u64) -> Result<Vec<u64>> {
        Ok(self.meet(Notice(Intent::Gather, value), "")?.into_iter().map(|Notice(_, value)| value).collect())
    }

    fn sum(&self, values: &mut [f32]) -> Result<()> {
        self.meet(Notice(Intent::Sum, values.len() as u64), "")?;
        for chunk in values.chunks_mut(CHUNK) {
            let own = chunk.to_vec();
            self.all.all_reduce_into(&own[..], chunk, SystemOperation::sum());
        }
        Ok(())
    }

    fn broadcast(&self, tensors: &mut BTreeMap<String, Tensor>, device: &Device) -> Result<()> {
        let message = if self.rank() == 0 { wire::encode(tensors)? } else { Vec::new() };
        let notices = self.meet(Notice(Intent::Broadcast, message.len() as u64), "")?;
        let message = self.receive(0, notices[0], message);
        if self.rank() > 0 {
            *tensors = wire::decode(&message, device)?;
        }
        Ok(())
    }

    fn fail(&self, error: &Error) {
        // This rank has its error already. If all have one, they are still in step, and may train again.
        let reason = error.to_string();
        let _ = self.meet(Notice(Intent::Fail, reason.len() as u64), &reason);
    }
}

impl Drop for World {
    fn drop(&mut self) {
        // Ending MPI waits for all ranks, so those that wait for this one must hear of it first.
        let _ = self.meet(Notice(Intent::Leave, 0), "");
    }
}
