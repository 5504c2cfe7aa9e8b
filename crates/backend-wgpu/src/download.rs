use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use std::thread;

use futures_channel::oneshot;
use quadrel_graph::{DType, Error, Result, pieces};
use wgpu::{BufferAsyncError, SubmissionIndex};

use crate::gpu::{Gpu, wait};
use crate::layout::{Form, as_words};
use crate::pool::{Image, Pool, Resource};
use crate::resident::Resident;

/// A texture can be larger than any buffer, so it comes back in pieces.
const PIECE_BYTES: u64 = 64 << 20;

/// Texels on their way to the host, in whichever layout they have.
struct Transfer {
    form: Form,
    stored_as: DType,
    submission: SubmissionIndex,
    pieces: Vec<Piece>,
    pool: Arc<Pool>,
}

struct Piece {
    buffer: wgpu::Buffer,
    len: u64,
    mapped: oneshot::Receiver<Result<(), BufferAsyncError>>,
}

impl Gpu {
    /// The elements, in row-major order.
    pub fn download<'a>(&self, resident: &'a Resident) -> Result<Cow<'a, [u32]>> {
        let (None, Some(image)) = (&resident.host, &resident.image) else {
            return Ok(resident.host.as_deref().unwrap_or_default().into());
        };
        let transfer = self.start_transfer(resident.form, image)?;
        wait(&self.device, Some(transfer.submission.clone()))?;
        pollster::block_on(transfer.finish()).map(Cow::Owned)
    }

    pub fn download_async(&self, resident: &Resident) -> impl Future<Output = Result<Vec<u32>>> + use<> {
        let host = resident.host.clone();
        let transfer = resident.image.as_ref().filter(|_| host.is_none()).map(|image| {
            let transfer = self.start_transfer(resident.form, image)?;
            // A native device completes nothing unless something polls it. A failure shows in the transfer.
            let (device, submission) = (self.device.clone(), transfer.submission.clone());
            let poller = thread::Builder::new().spawn(move || wait(&device, Some(submission)));
            poller.map(|_| transfer).map_err(|error| Error::DeviceFailed { reason: error.to_string() })
        });
        async move {
            match transfer {
                Some(transfer) => transfer?.finish().await,
                None => Ok(host.unwrap_or_default()),
            }
        }
    }

    fn start_transfer(&self, form: Form, image: &Image) -> Result<Transfer> {
        // A power of two, like a texture's rows, so that a piece is whole rows.
        let piece_bytes = 1 << PIECE_BYTES.min(self.target.limits.max_buffer_size).ilog2();
        let staged =
            pieces(0..image.key.bytes(), piece_bytes).map(|piece| Ok((self.readable(piece.len())?, piece)));
        let staged: Vec<_> = staged.collect::<Result<_>>()?;

        let mut turn = self.turn.lock();
        turn.counters.readbacks += 1;
        let (submission, ()) = self.submit(&mut turn, None, |encoder, _| {
            staged.iter().for_each(|(buffer, piece)| copy(encoder, image, piece.clone(), buffer));
        })?;
        let map = |(buffer, piece): (wgpu::Buffer, Range<usize>)| {
            let ((sender, mapped), len) = (oneshot::channel(), piece.len() as u64);
            buffer.map_async(wgpu::MapMode::Read, ..len, move |result| _ = sender.send(result));
            Piece { buffer, len, mapped }
        };
        let pieces = self.scoped(0, || Ok(staged.into_iter().map(map).collect()))?;
        Ok(Transfer {
            form,
            stored_as: image.key.stored_as(),
            submission,
            pieces,
            pool: Arc::clone(&self.pool),
        })
    }
}

/// Copies some of an image's bytes, which are whole rows of a texture.
fn copy(encoder: &mut wgpu::CommandEncoder, image: &Image, bytes: Range<usize>, to: &wgpu::Buffer) {
    match &image.resource {
        Resource::Buffer(buffer) => {
            encoder.copy_buffer_to_buffer(buffer, bytes.start as u64, to, 0, bytes.len() as u64)
        }
        Resource::Texture(texture, _) => {
            let [y, height] = [bytes.start, bytes.len()].map(|bytes| (bytes / image.key.row_bytes()) as u32);
            let bytes_per_row = (height > 1).then_some(image.key.row_bytes() as u32);
            encoder.copy_texture_to_buffer(
                wgpu::TexelCopyTextureInfo {
                    origin: wgpu::Origin3d { x: 0, y, z: 0 },
                    ..texture.as_image_copy()
                },
                wgpu::TexelCopyBufferInfo {
                    buffer: to,
                    layout: wgpu::TexelCopyBufferLayout { bytes_per_row, ..Default::default() },
                },
                wgpu::Extent3d { width: image.key.size[0], height, depth_or_array_layers: 1 },
            );
        }
    }
}

impl Transfer {
    async fn finish(self) -> Result<Vec<u32>> {
        let mut texels = Vec::new();
        for Piece { buffer, len, mapped } in self.pieces {
            let Ok(Ok(())) = mapped.await else { return Err(Error::DeviceLost) };
            let view = buffer.get_mapped_range(..len).map_err(|_| Error::DeviceLost)?;
            texels.extend_from_slice(&as_words(&view, self.stored_as));
            drop(view);
            buffer.unmap();
            self.pool.keep_readable(buffer);
        }
        Ok(self.form.collect(texels))
    }
}
