"""Every private name that the tests import, so that moving one changes only this file."""

lazy from fastsmooth import _precompile
lazy from fastsmooth.__main__ import compute_true_curve, main, simulate_sample
lazy from fastsmooth._batch import blocks
lazy from fastsmooth._data.curves import Curves, Design, Points
lazy from fastsmooth._data.labels import encode_levels, factorise_labels
lazy from fastsmooth._data.sample import read_sample
lazy from fastsmooth._data.standardise import find_sort_order, standardise_sample
lazy from fastsmooth._data.statistics import compute_statistics
lazy from fastsmooth._data.units import Units
lazy from fastsmooth._data.zones import compute_utc_offsets
lazy from fastsmooth._gam.basis import matrix
lazy from fastsmooth._gam.basis.margins import Margin
lazy from fastsmooth._gam.basis.resolution import KnotLayout
lazy from fastsmooth._gam.basis.sparse import LabelSums
lazy from fastsmooth._gam.basis.splines import make_eigenbasis
lazy from fastsmooth._gam.design import assemble_basis
lazy from fastsmooth._gam.families import FAMILIES, ExponentialFamily, Observations
lazy from fastsmooth._gam.families.distributions import compute_count_quantiles
lazy from fastsmooth._gam.families.links import IdentityLink, LogitLink, LogLink
lazy from fastsmooth._gam.fitting import design_fit, gee, links, pirls, selection
lazy from fastsmooth._gam.fitting import reml as additive_reml
lazy from fastsmooth._gam.fitting.elimination import Quadratic
lazy from fastsmooth._gam.fitting.noise import NoiseEstimator
lazy from fastsmooth._gam.fitting.rotation import CorrelatedPair
lazy from fastsmooth._gam.inputs import schema as partition_schema
lazy from fastsmooth._gam.rows import order_statistics
lazy from fastsmooth._gam.rows import partitions as row_partitions
lazy from fastsmooth._gam.rows import table as row_table
lazy from fastsmooth._gam.rows.histograms import ColumnValues
lazy from fastsmooth._gam.rows.sampling import select_fraction
lazy from fastsmooth._gam.rows.table import InMemoryTable
lazy from fastsmooth._linear import solve as linear_solve
lazy from fastsmooth._linear.regression import fit_least_squares
lazy from fastsmooth._linear.report import make_coefficient_table
lazy from fastsmooth._noise import likelihood
lazy from fastsmooth._noise.model import estimate_noise
lazy from fastsmooth._noise.periodogram import compute_periodogram
lazy from fastsmooth._noise.seasonality import remove_cycles
lazy from fastsmooth._results import piecewise
lazy from fastsmooth._results.table import Table
lazy from fastsmooth._runtime import cache, internals, lanes, lowering, pipeline
lazy from fastsmooth._runtime.blas import limit_blas_threads
lazy from fastsmooth._runtime.compatibility import REQUIRED_INTERNALS, TESTED_VERSIONS
lazy from fastsmooth._runtime.forks import LAZY_PACKAGES
lazy from fastsmooth._runtime.internals import parallelise
lazy from fastsmooth._runtime.jit import ENTRY_POINTS, dispatch_by_type, entry_point, inline, inner
lazy from fastsmooth._runtime.lanes import WIDTH, load, pointer, splat, store, where
lazy from fastsmooth._runtime.quantiles import select_quantile
lazy from fastsmooth._select.binning import bin_rows
lazy from fastsmooth._select.leave_one_out import DF, LOO, SQUARES
lazy from fastsmooth._select.search import SearchRange, minimise_criterion, score_candidates
lazy from fastsmooth._smoothers import binned_search, driver, smooth_fit, thinning
lazy from fastsmooth._smoothers.spline.kernels import reml
lazy from fastsmooth._smoothers.spline.method import Spline
lazy from fastsmooth._smoothers.spline.periodic import PeriodicSpline
lazy from fastsmooth._smoothers.spline.smoother import SplineSmoother
lazy from fastsmooth._smoothers.spline.square_root_smoother import SquareRootSmoother
lazy from fastsmooth._smoothers.surface.screen import compute_response_statistics
lazy from fastsmooth._smoothers.surface.search import Objective
lazy from fastsmooth._storage import archive
lazy from fastsmooth._storage.header import Integer, Text
lazy from fastsmooth._storage.names import decode_names
lazy from fastsmooth._storage.schema import Array, Field, ListOf, Record, read_fields, write_fields
