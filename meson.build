project(
  'skfacebayes', 'c', 'cython',
  meson_version: '>=1.2',
  default_options: ['buildtype=release', 'c_std=c11'],
)

if host_machine.endian() != 'little'
  error('The kernels assume a little-endian processor.')
endif

py = import('python').find_installation(pure: false)

cython_flags = [
  '-Xlanguage_level=3',
  '-Xboundscheck=' + (get_option('boundscheck') ? 'True' : 'False'),
  '-Xwraparound=False',
  '-Xcdivision=True',
  '-Xinitializedcheck=False',
  '-Xauto_pickle=False',
  '-Xfreethreading_compatible=True',
]
add_project_arguments(cython_flags, language: 'cython')

# Meson can exclude a directory only by its full path, so each bytecode cache is listed.
caches = run_command(
  py, '-c',
  'import glob; print(*glob.glob("**/__pycache__", root_dir="skfacebayes", recursive=True))',
  check: true,
).stdout().split()
install_subdir(
  'skfacebayes',
  install_dir: py.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_directories: ['_kernels'] + caches,
)
subdir('skfacebayes/_kernels')
