//! Data-parallel training across processes and machines, on MPI.
//!
//! With the feature `mpi`, `World::join` gives what [`Fit::distribute`](quadrel::Fit::distribute) takes. Start the
//! program with `mpirun` or `srun`.

#[cfg(feature = "mpi")]
mod intent;
#[cfg(feature = "mpi")]
mod wire;
#[cfg(feature = "mpi")]
mod world;

#[cfg(feature = "mpi")]
pub use crate::world::World;
