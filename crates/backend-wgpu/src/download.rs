use std::borrow::Cow;
use std::ops::Range;
use std::thread;

use futures_channel::oneshot;
use quadrel_graph::{Error, Result, pieces};
use wgpu::{BufferAsyncError, BufferUsages, SubmissionIndex};

use crate::gpu::{Gpu, wait};
use crate::layout::Form;
use crate::pool::{Image, Resource};
use crate::resident::Resident;

/// A texture can be larger than any buffer, so it comes back in pieces.
const PIECE_BYTES: u64 = 64 << 20;

/// Texels on their way to the host, in whichever layout they have.
struct Transfer {
    form: Form,
    submission: SubmissionIndex,
    pieces: Vec<(wgpu::Buffer, oneshot::Receiver<Result<(), BufferAsyncError>>)>,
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
        let (key, mut turn) = (image.key, self.turn.lock());
        turn.counters.readbacks += 1;
        // A power of two, like a texture's rows, so that a piece is whole rows.
        let piece_bytes = 1 << PIECE_BYTES.min(self.target.limits.max_buffer_size).ilog2();
        self.scoped(key.bytes(), || {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            let copy = |piece: Range<usize>| {
                let (size, usage) = (piece.len() as u64, BufferUsages::MAP_READ | BufferUsages::COPY_DST);
                let staging = self.device.create_buffer(&wgpu::BufferDescriptor {
                    label: None,
                    size,
                    usage,
                    mapped_at_creation: false,
                });
                match &image.resource {
                    Resource::Buffer(buffer) => {
                        encoder.copy_buffer_to_buffer(buffer, piece.start as u64, &staging, 0, size)
                    }
                    Resource::Texture(texture, _) => {
                        let [y, height] =
                            [piece.start, piece.len()].map(|bytes| (bytes / key.row_bytes()) as u32);
                        let bytes_per_row = (height > 1).then_some(key.row_bytes() as u32);
                        encoder.copy_texture_to_buffer(
                            wgpu::TexelCopyTextureInfo {
                                origin: wgpu::Origin3d { x: 0, y, z: 0 },
                                ..texture.as_image_copy()
                            },
                            wgpu::TexelCopyBufferInfo {
                                buffer: &staging,
                                layout: wgpu::TexelCopyBufferLayout { bytes_per_row, ..Default::default() },
                            },
                            wgpu::Extent3d { width: key.size[0], height, depth_or_array_layers: 1 },
                        );
                    }
                }
                staging
            };
            let staged: Vec<_> = pieces(0..key.bytes(), piece_bytes).map(copy).collect();
            let submission = self.submit(&mut turn, Some(encoder.finish()))?;

            let map = |staging: wgpu::Buffer| {
                let (sender, receiver) = oneshot::channel();
                staging.map_async(wgpu::MapMode::Read, .., move |result| _ = sender.send(result));
                (staging, receiver)
            };
            Ok(Transfer { form, submission, pieces: staged.into_iter().map(map).collect() })
        })
    }
}

impl Transfer {
    async fn finish(self) -> Result<Vec<u32>> {
        let mut texels = Vec::new();
        for (staging, mapped) in self.pieces {
            let Ok(Ok(())) = mapped.await else { return Err(Error::DeviceLost) };
            let view = staging.get_mapped_range(..).map_err(|_| Error::DeviceLost)?;
            texels.extend_from_slice(bytemuck::cast_slice(&view));
        }
        Ok(self.form.collect(texels))
    }
}
