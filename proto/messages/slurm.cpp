#include "proto/messages/slurm.hpp"

namespace hone::wire {

HONE_DEFINE_JSON(Submitter, user, host);
HONE_DEFINE_JSON(Seat, slurm_id, restarts, node, index);
HONE_DEFINE_JSON(Booking, slurm, accelerator, devices, excluded_nodes);
HONE_DEFINE_JSON(Order, tag, job, booking, model, model_revision, server_url, token_sha256, slurm_id, workers,
                 was_reached, cancel);
HONE_DEFINE_JSON(Orders, orders);
HONE_DEFINE_JSON(Sighting, tag, token_sha256, slurm_id, state, reason, nodes, restarts, log, ended, failure, witness);
HONE_DEFINE_JSON(Sightings, sightings);
HONE_DEFINE_JSON(Dismissed, reason, failed);

}  // namespace hone::wire
