"""The emulated air: link budget, fading, impairments, and the sum y = Σ h·s + z.

Symbols are in √mW. Gains and y are divided by the noise amplitude of one subchannel, so |h|² is
the signal-to-noise ratio that 1 mW on that subchannel gives, and z has unit variance.
Several antennas are combined into one, so that no scheme needs to know of them.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from omuaa.arrays import Array, add_in_order, energy
from omuaa.config.channel import ChannelSettings
from omuaa.errors import OmuaaError
from omuaa.learning.mean_gains import MeanGain, measuring_period
from omuaa.randomness import complex_normal, device_keys, key, survive_dropout
from omuaa.units import from_db
from simulator import beamforming
from simulator.channels import build_fading
from simulator.channels.ideal import Ideal

_MAX_ANTENNA_GAINS = 2**26  # in one round: 512 MiB


class Sites(NamedTuple):
    """Where some devices stand."""

    keys: Array
    amplitude: Array  # the root of each link's mean gain, float32 (devices, 1, 1)


class Links(NamedTuple):
    """One round's gains, (devices, frames or 1, subchannels), or None for exact sums.

    Under a noncoherent scheme `estimated` is (devices, 1, 1): the root of each link's mean gain.
    With several antennas, `true` then has an axis of them after the devices'.
    """

    true: Array | None
    estimated: Array | None
    arrives: Array  # bool (devices,)

    def superpose(self, bursts: Mapping[int, Array]) -> Array:
        """Σ h·s over the bursts, by their devices' rows. It overwrites them."""
        if self.true is not None and self.true.ndim == 4:
            return add_in_order([symbols * self.true[row] for row, symbols in bursts.items()])
        if self.true is not None:
            for row, symbols in bursts.items():
                symbols *= self.true[row]
        return add_in_order(bursts.values())


class _Measured(NamedTuple):
    """A link's mean gain before and after its last measurement."""

    round: int
    before: MeanGain
    after: MeanGain


class Air:
    """`exact` stands for no air at all: bursts may be lost, and are otherwise added as they are.

    Unless it is `coherent`, it tells devices only their mean gains, which are measured in turn.
    """

    def __init__(
        self,
        settings: ChannelSettings,
        seed: int,
        frames: int,
        *,
        exact: bool = False,
        coherent: bool = True,
        fleet_size: int = 1,
    ) -> None:
        self._settings = settings
        self._seed = seed
        self._frames = frames
        self._exact = exact
        self._coherent = coherent
        self._measuring_period = measuring_period(fleet_size)
        self._mean_gains: dict[int, _Measured] = {}  # by key
        self._fading = build_fading(settings)
        self._receiver = device_keys(seed, ["the receiver"])
        # The first antenna keeps a device's own key, so that more antennas only add to its links.
        others = [key("antenna", number) for number in range(1, settings.antennas)]
        self._antennas = np.array([0, *others], np.uint64)
        # Energies are added after each antenna's own noise. Amplitudes are combined before it.
        self._adds_antennas = settings.antennas > 1 and not coherent
        # A combiner serves all the devices at once, so `links` must be asked for all of them.
        self.beamforms = coherent and not exact and settings.beamforms
        if settings.max_error_db is not None and not (coherent or exact):
            raise OmuaaError(
                "A noncoherent scheme selects no devices. Remove channel.max_error_db."
            )
        self.noise = 2.0 if settings.real_noise else 1.0
        if exact or isinstance(self._fading, Ideal):
            self.noise = 0.0

    def sites(self, devices: Sequence[str], distance_m: Array) -> Sites:
        settings = self._settings
        keys = device_keys(self._seed, devices)
        noise_dbm = settings.noise_dbm_per_hz + settings.noise_figure_db
        noise_dbm += 10 * math.log10(settings.spacing_hz)
        gain_db = settings.gain_at_1m_db - 10 * settings.path_loss_exponent * np.log10(distance_m)
        gain_db += math.sqrt(settings.shadowing_variance_db2) * _normal(keys, "shadowing", 0)
        amplitude = 10 ** ((gain_db - noise_dbm) / 20) if self.noise else np.ones(len(keys))
        return Sites(keys, amplitude.astype(np.float32).reshape(-1, 1, 1))

    def links(self, sites: Sites, round: int, needs: Array | None = None) -> Links:
        """`needs` is each device's w² over its budget in mW, for a combiner. 0 leaves one out."""
        settings = self._settings
        keys = sites.keys
        arrives = survive_dropout(keys, round, settings.dropout)
        if self._exact:
            return Links(None, None, arrives)
        amplitude = sites.amplitude
        if self.beamforms or self._adds_antennas:
            gains = self._antenna_gains(keys, round) * amplitude[:, None]
            amplitude = amplitude[:, None] if self.beamforms else amplitude
        else:
            gains = self._fading.gains(keys, round, self._frames)
            np.multiply(gains.view(np.float32), amplitude, out=gains.view(np.float32))
        true = gains
        estimated = gains if self._coherent else self._measure(keys, gains, round)
        if settings.estimation_error_db is not None:
            # A mean gain's error lasts, as that of a badly calibrated radio would.
            drawn_in = round if self._coherent else 0
            error = complex_normal(keys, "estimation", drawn_in, estimated[0].size)
            deviation = math.sqrt(from_db(settings.estimation_error_db))
            estimated = estimated + error.reshape(estimated.shape) * (deviation * amplitude)
        if self.beamforms:
            needs = np.ones(len(keys)) if needs is None else needs
            true, estimated = self._combine(true, estimated, needs)
        if settings.phase_error_deg:
            angle = math.radians(settings.phase_error_deg) * _normal(keys, "phase", round)
            true = (true.T * np.exp(1j * angle).astype(np.complex64)).T
        return Links(true, estimated, arrives)

    def _antenna_gains(self, keys: Array, round: int) -> Array:
        """(devices, antennas, frames or 1, subchannels). Each antenna fades by itself."""
        symbols = self._frames * self._settings.subchannels
        if len(keys) * len(self._antennas) * symbols > _MAX_ANTENNA_GAINS:
            raise OmuaaError(
                f"A round has over {_MAX_ANTENNA_GAINS:,} gains. Lower channel.antennas, or use "
                "fewer devices or a smaller model."
            )
        gains = self._fading.gains((keys[:, None] ^ self._antennas).ravel(), round, self._frames)
        return gains.reshape(len(keys), len(self._antennas), *gains.shape[1:])

    def _combine(self, true: Array, estimated: Array, needs: Array) -> tuple[Array, Array]:
        """mᴴh for both, with m found from the estimates. Who is not selected is told a zero."""
        devices, antennas, *shape = true.shape
        settings = self._settings

        def by_symbol(gains: Array) -> Array:
            return gains.reshape(devices, antennas, -1).transpose(2, 0, 1)

        def by_device(gains: Array) -> Array:
            return np.ascontiguousarray(gains.T).reshape(devices, *shape)

        # 1 / |mᴴh|² of these is the sum's error, were that device the weakest.
        counts = needs > 0
        errors = needs[counts] * settings.subchannels * (self.noise or 1.0)
        relative = by_symbol(estimated)[:, counts] / np.sqrt(errors).astype(np.float32)[:, None]
        told = np.ones((len(relative), devices), bool)
        if settings.max_error_db is None:
            combiner = beamforming.combiners(relative)
        else:
            least = from_db(-settings.max_error_db)
            combiner, told[:, counts] = beamforming.select(relative, least)
        return (
            by_device(beamforming.combined(by_symbol(true), combiner)),
            by_device(beamforming.combined(by_symbol(estimated), combiner) * told),
        )

    def _measure(self, keys: Array, gains: Array, round: int) -> Array:
        """The root of each link's mean gain. A new link is measured at once, and then in its turn.

        As on a radio, a measurement serves from the round after it, however often it is asked for.
        """
        means = []
        for device, own in zip(keys.tolist(), gains, strict=True):
            if device not in self._mean_gains:
                first = MeanGain().after(energy(own) / own.size)
                self._mean_gains[device] = _Measured(round, first, first)
            last = self._mean_gains[device]
            mean = last.before if round == last.round else last.after
            means.append(mean.value)
            if round > last.round and (device + round) % self._measuring_period == 0:
                self._mean_gains[device] = _Measured(
                    round, mean, mean.after(energy(own) / own.size)
                )
        return np.sqrt(means).astype(np.complex64).reshape(-1, 1, 1)

    def draw_noise(self, round: int) -> Array:
        """z: complex64, shaped as what `Links.superpose` gives, or a plain zero."""
        if not self.noise:
            return np.zeros((), np.float32)
        shape = self._frames, self._settings.subchannels
        receivers = self._receiver ^ self._antennas if self._adds_antennas else self._receiver
        noise = complex_normal(receivers, "noise", round, math.prod(shape)).reshape(-1, *shape)
        if self.noise != 1:
            noise *= math.sqrt(self.noise)
        return noise if self._adds_antennas else noise[0]

    def detect(self, total: Array) -> Array:
        """y, from the sum with its noise. Energies are averaged over the antennas."""
        if total.ndim < 3:
            return total
        grid: Array = np.sqrt(np.square(np.abs(total)).mean(axis=0)).astype(np.complex64)
        return grid


def _normal(keys: Array, purpose: str, round: int) -> Array:
    normal: Array = math.sqrt(2) * complex_normal(keys, purpose, round, 1)[:, 0].real
    return normal
