# Installs lakeferry into .venv and runs its demo.
. "$PSScriptRoot/setup.ps1"
Invoke-Checked uv pip install --quiet --editable .
Invoke-Checked lakeferry demo
